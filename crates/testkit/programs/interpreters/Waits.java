import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.locks.ReentrantLock;

/** Waits for a monitor and for a lock, and prints how long each took. With an argument, it deadlocks on the two. */
final class Waits {
    static final Object MONITOR = new Object();
    static final ReentrantLock LOCK = new ReentrantLock();

    private Waits() {}

    static long wantsMonitor() {
        long began = System.nanoTime();
        synchronized (MONITOR) {
            return System.nanoTime() - began;
        }
    }

    static long wantsLock() {
        long began = System.nanoTime();
        LOCK.lock();
        LOCK.unlock();
        return System.nanoTime() - began;
    }

    static void holdsMonitor() throws InterruptedException {
        Thread.sleep(600);
    }

    static void holdsLock() throws InterruptedException {
        Thread.sleep(600);
    }

    static void deadlock(ExecutorService pool) throws Exception {
        CountDownLatch both = new CountDownLatch(2);
        pool.submit(() -> {
            synchronized (MONITOR) {
                both.countDown();
                both.await();
                return wantsLock();
            }
        });
        pool.submit(() -> {
            LOCK.lock();
            both.countDown();
            both.await();
            return wantsMonitor();
        });
        both.await();
        Thread.sleep(300);
        System.out.println("done");
        System.exit(System.in.read() + 1);
    }

    public static void main(String[] words) throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(2);
        if (words.length > 0) {
            deadlock(pool);
        }
        Future<Long> waited;
        synchronized (MONITOR) {
            waited = pool.submit(Waits::wantsMonitor);
            holdsMonitor();
        }
        System.out.println("truth Monitor " + waited.get());
        LOCK.lock();
        waited = pool.submit(Waits::wantsLock);
        holdsLock();
        LOCK.unlock();
        System.out.println("truth Lock " + waited.get());
        pool.shutdown();
    }
}
