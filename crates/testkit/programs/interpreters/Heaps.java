import java.util.ArrayList;
import java.util.List;

/** Leaks beside a function that allocates ten times as much and keeps nothing. Then it is killed. */
final class Heaps {
    static final int TURNS = 24_000;
    static final List<byte[]> KEPT = new ArrayList<>(TURNS);
    static volatile byte[] recent;

    private Heaps() {}

    static void leak() {
        KEPT.add(new byte[1008]); // leaks
    }

    static void churn() {
        for (int turn = 0; turn < 10; turn++) {
            recent = new byte[1008];
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (int turn = 0; turn < TURNS; turn++) {
            leak();
            churn();
        }
        System.out.println("truth leak " + TURNS * 1024);
        // Each identity hash that is taken of an object changes the thread's next.
        System.out.println("truth hash " + new Object().hashCode());
        new ProcessBuilder("sh", "-c", "kill -9 $PPID").start().waitFor();
    }
}
