// outer -> middle -> inner, for this many seconds of CPU time. With `native`, inner spends its time in zlib.
// usage: java Chain SECONDS [native]

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.zip.Deflater;

class Chain {
    static final byte[] INPUT = new byte[65536];
    static final byte[] OUTPUT = new byte[70000];
    static boolean isNative;
    static int result;

    static int compress() {
        Deflater deflater = new Deflater();
        deflater.setInput(INPUT);
        deflater.finish();
        int length = deflater.deflate(OUTPUT);
        deflater.end();
        return length;
    }

    static int inner(int x) {
        if (isNative) {
            return x + compress();
        }
        for (int i = 0; i < 10000; i++) {
            x = (x * 1103515245 + 12345) ^ (x >>> 7);
        }
        return x;
    }

    static int middle(int x) {
        return inner(x) + 1;
    }

    static int outer(int x) {
        for (int i = 0; i < 20; i++) {
            x = middle(x);
        }
        return x;
    }

    static void run(ThreadMXBean clock, double seconds) {
        long end = clock.getCurrentThreadCpuTime() + (long) (seconds * 1e9);
        while (clock.getCurrentThreadCpuTime() < end) {
            result = outer(result);
        }
    }

    public static void main(String[] words) {
        isNative = words.length > 1;
        for (int i = 0; i < INPUT.length; i++) {
            INPUT[i] = (byte) ((i * i) >> 7);
        }
        run(ManagementFactory.getThreadMXBean(), Double.parseDouble(words[0]));
    }
}
