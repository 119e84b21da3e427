// The cases of crates/cli/tests/cli/interpreters/java.rs. They keep to Java 8, and reach what is newer by reflection.
// usage: java Cases CASE...

import com.sun.management.HotSpotDiagnosticMXBean;
import java.io.File;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.IntUnaryOperator;

class Cases {
    static final ThreadMXBean CLOCK = ManagementFactory.getThreadMXBean();
    static int result;
    static volatile Object garbage;

    static int work(int x, int rounds) {
        for (int i = 0; i < rounds; i++) {
            x = ((x * x + 7) * x + 5) * x + i; // hottest
        }
        return x;
    }

    /** Runs the task again and again for this much CPU time. */
    static void repeat(int milliseconds, Runnable task) {
        long end = CLOCK.getCurrentThreadCpuTime() + milliseconds * 1_000_000L;
        while (CLOCK.getCurrentThreadCpuTime() < end) {
            for (int i = 0; i < 200; i++) {
                task.run();
            }
        }
    }

    static void inThreads(Thread... threads) throws InterruptedException {
        for (Thread thread : threads) {
            thread.start();
        }
        for (Thread thread : threads) {
            thread.join();
        }
    }

    static class Shape {
        synchronized void area() {
            result = work(result, 2000);
        }
    }

    static void failing() {
        result = work(result, 20000);
        throw new IllegalStateException();
    }

    static void catching() {
        try {
            failing();
        } catch (IllegalStateException expected) {
            result++;
        }
    }

    static void reflected() {
        result = work(result, 20000);
    }

    static void reflecting() {
        try {
            Cases.class.getDeclaredMethod("reflected").invoke(null);
        } catch (ReflectiveOperationException error) {
            throw new AssertionError(error);
        }
    }

    static void byMethod() {
        repeat(250, new Shape()::area);
    }

    static void byException() {
        repeat(350, Cases::catching);
    }

    static void byReflection() {
        repeat(300, Cases::reflecting);
    }

    static void timed(String name, Runnable task) {
        long start = CLOCK.getCurrentThreadCpuTime();
        task.run();
        System.out.println("truth Cases." + name + " " + (CLOCK.getCurrentThreadCpuTime() - start));
    }

    static void split() {
        timed("byMethod", Cases::byMethod);
        timed("byException", Cases::byException);
        timed("byReflection", Cases::byReflection);
    }

    static int quarter(int x) {
        return work(x, 200);
    }

    static int threeQuarters(int x) {
        return work(x, 600);
    }

    /** Compiled, this has no call and no safepoint between its two parts. */
    static void both() {
        result = threeQuarters(quarter(result));
    }

    static void inlined() {
        repeat(700, Cases::both);
    }

    /** Each copy has another number in its name and in its method's. */
    public static class Made_000 implements IntUnaryOperator {
        static int made_000(int x) {
            for (int i = 0; i < 1000; i++) {
                x = (x * x + 7) * x + i; // made
            }
            return x;
        }

        @Override
        public int applyAsInt(int x) {
            return made_000(x);
        }
    }

    /** Loads one copy of Made_000, which can be unloaded with it. */
    static class Maker extends ClassLoader {
        IntUnaryOperator make(int number) throws Exception {
            byte[] template = Files.readAllBytes(Paths.get("Cases$Made_000.class"));
            String text = new String(template, StandardCharsets.ISO_8859_1).replace("ade_000", "ade_" + number);
            byte[] bytes = text.getBytes(StandardCharsets.ISO_8859_1);
            return (IntUnaryOperator) defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance();
        }
    }

    static void forAMillisecond(IntUnaryOperator made) {
        long end = CLOCK.getCurrentThreadCpuTime() + 1_000_000;
        while (CLOCK.getCurrentThreadCpuTime() < end) {
            for (int i = 0; i < 10; i++) {
                result = made.applyAsInt(result);
            }
        }
    }

    static void remainder0(IntUnaryOperator made) {
        forAMillisecond(made);
    }

    static void remainder1(IntUnaryOperator made) {
        forAMillisecond(made);
    }

    static void remainder2(IntUnaryOperator made) {
        forAMillisecond(made);
    }

    /** The caller tells the number's remainder by three, so a copy under an earlier one's name shows. */
    static void runCopy(int number) throws Exception {
        IntUnaryOperator made = new Maker().make(number);
        if (number % 3 == 0) {
            remainder0(made);
        } else if (number % 3 == 1) {
            remainder1(made);
        } else {
            remainder2(made);
        }
    }

    static void freed() throws Exception {
        for (int number = 100; number < 400; number++) {
            runCopy(number);
            if (number % 20 == 0) {
                System.gc();
            }
        }
        System.gc();
        System.out.println("truth unloaded " + ManagementFactory.getClassLoadingMXBean().getUnloadedClassCount());
        new ProcessBuilder("sh", "-c", "kill -9 " + new File("/proc/self").getCanonicalFile().getName()).start().waitFor();
    }

    static int overflow(int depth) {
        return overflow(depth + 1) + 1;
    }

    static void overflowing() {
        try {
            overflow(0);
        } catch (StackOverflowError expected) {
            result++;
        }
    }

    static void littering() {
        for (int i = 0; i < 20000; i++) {
            garbage = new int[i % 200];
        }
    }

    /** Each new copy deoptimises the code that had inlined the one before. */
    static void churn(int first) {
        try {
            for (int number = first; number < first + 15; number++) {
                runCopy(number);
                littering();
                catching();
                reflecting();
            }
            overflowing();
        } catch (Exception error) {
            throw new AssertionError(error);
        }
    }

    static void stress() throws Exception {
        for (int round = 0; round < 8; round++) {
            int first = 100 + 30 * round;
            inThreads(new Thread(null, () -> churn(first), "one", 1 << 18),
                    new Thread(null, () -> churn(first + 15), "other", 1 << 18));
            System.gc();
        }
        new ProcessBuilder("true").start().waitFor();
        System.out.println("ok");
    }

    /** Three classes make a call go through a table. A test keeps the first from being compiled. */
    interface Link {
        int follow(int depth) throws Throwable;
    }

    static class First implements Link {
        @Override
        public int follow(int depth) throws Throwable {
            return link(depth);
        }
    }

    static class Second implements Link {
        @Override
        public int follow(int depth) throws Throwable {
            return link(depth);
        }
    }

    static class Third implements Link {
        @Override
        public int follow(int depth) throws Throwable {
            return (int) linkHandle.invokeExact(depth);
        }
    }

    static final Link[] LINKS = {new First(), new Second(), new Third()};
    static final Exception END = new Exception();
    static MethodHandle linkHandle;

    static int link(int depth) throws Throwable {
        if (depth == 9 && ++result % 50 == 0) {
            throw END;
        }
        return depth == 9 ? 0 : LINKS[depth % 3].follow(depth + 1);
    }

    static void linking() {
        try {
            link(0);
        } catch (Throwable expected) {
            garbage = expected;
        }
    }

    static final Lock LOCK = new ReentrantLock();

    /** A lock's methods have an epilogue of their own. The call has one target, so it goes through an inline cache. */
    static void locking() {
        LOCK.lock();
        try {
            LINKS[0].follow(9);
        } catch (Throwable expected) {
            garbage = expected;
        }
        LOCK.unlock();
    }

    /** Most of the time goes to stubs: those of interface calls, adapters, method handles and exceptions. */
    static void linked() throws ReflectiveOperationException {
        linkHandle = MethodHandles.lookup().findStatic(Cases.class, "link", MethodType.methodType(int.class, int.class));
        repeat(300, Cases::linking);
        repeat(150, Cases::locking);
    }

    static void allocating() {
        List<ByteBuffer> buffers = new ArrayList<>();
        for (int i = 0; i < 200; i++) {
            buffers.add(ByteBuffer.allocateDirect(1 << 20));
        }
    }

    static void collecting() {
        for (int i = 0; i < 10; i++) {
            littering();
            System.gc();
        }
    }

    static void renaming() {
        repeat(30, Cases::both);
        System.gc();
        Thread.currentThread().setName("a name that came later, \u4e16\u754c \ud83d\ude00");
        repeat(150, Cases::both);
    }

    static void named() throws InterruptedException {
        inThreads(new Thread(() -> repeat(100, Cases::both), "a long name for a caf\u00e9's thread"),
                new Thread(Cases::renaming, "a first name that is long"));
    }

    /** All that a program can see of how it was started, but for the two variables that load the agent. */
    static void surroundings() {
        TreeMap<String, String> variables = new TreeMap<>(System.getenv());
        variables.keySet().removeIf(name -> name.equals("LD_PRELOAD") || name.startsWith("TICKSCOPE"));
        System.out.println(variables);
        System.out.println(new TreeMap<>(System.getProperties()));
        System.out.println(ManagementFactory.getRuntimeMXBean().getInputArguments());
        System.out.println(ManagementFactory.getPlatformMXBean(HotSpotDiagnosticMXBean.class).getDiagnosticOptions());
    }

    /** It needs -XX:+UnlockDiagnosticVMOptions. */
    static void flag() {
        HotSpotDiagnosticMXBean options = ManagementFactory.getPlatformMXBean(HotSpotDiagnosticMXBean.class);
        System.out.println(options.getVMOption("DebugNonSafepoints").getValue());
    }

    /** These are in java_host.c. The first calls calledBack, and the second has a thread of its own call attached. */
    static native void callBack();

    static native void callFromNewThread();

    static native int workInC(int x);

    static void calledBack() {
        result = workInC(work(result, 2000));
    }

    static void attached() {
        repeat(100, Cases::both);
    }

    static void throughC() {
        repeat(300, Cases::callBack);
        callFromNewThread();
    }

    static void jni() {
        System.load(new File("libhost.so").getAbsolutePath());
        throughC();
    }

    /** The thread leaves its carrier, and comes back with most of its frames still frozen. */
    static void yielding() {
        Thread.yield();
        result = work(result, 10000);
        garbage = new int[4000];
    }

    static void redLeaf() {
        for (int i = 0; i < 100; i++) {
            yielding();
        }
    }

    static void redBranch(int depth) {
        if (depth == 0) {
            redLeaf();
        } else {
            redBranch(depth - 1);
        }
    }

    static void red() {
        for (int i = 0; i < 10; i++) {
            redBranch(30);
        }
    }

    /** It stays mounted while collections move its frozen frames. */
    static void blueLeaf() {
        Thread.yield();
        for (int i = 0; i < 200; i++) {
            result = work(result, 10000);
            garbage = new int[40000];
        }
    }

    static void blueBranch(int depth) {
        if (depth == 0) {
            blueLeaf();
        } else {
            blueBranch(depth - 1);
        }
    }

    static void blue() {
        for (int i = 0; i < 5; i++) {
            blueBranch(20);
        }
    }

    static void virtual() throws Exception {
        List<Thread> threads = new ArrayList<>();
        for (int i = 0; i < 12; i++) {
            Runnable task = i % 2 == 0 ? Cases::red : Cases::blue;
            threads.add((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task));
        }
        for (Thread thread : threads) {
            thread.join();
        }
    }

    public static void main(String[] words) throws Exception {
        for (String word : words) {
            Cases.class.getDeclaredMethod(word).invoke(null);
        }
    }
}
