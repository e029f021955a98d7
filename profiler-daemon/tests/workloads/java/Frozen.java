import java.util.*;

/**
 * Virtual threads go down one of two chains of methods, yield on the way and at the end, and work at each level as they
 * return. A frozen frame of another thread, or of an earlier turn, would mix the chains or miscount them.
 */
public class Frozen {
    static volatile long sink;
    static volatile Object garbage;
    static long warm, end;

    /** The first samples of a carrier come before the profiler knows the way to its chunks. */
    static void work() { if (System.nanoTime() < warm) early(); else steady(); }
    static void early() { mix(); }
    static void steady() { mix(); }

    static void mix() {
        long x = sink;
        for (int i = 0; i < 20000; i++) x = x * 31 + (x >>> 7);
        sink = x;
        garbage = new long[4000];
    }

    static void pause() { Thread.yield(); work(); }

    // Some arguments are on the stack, where they overlap the caller's frame.
    static void left4(long a, long b, long c, long d, long e, long f, long g) { pause(); pause(); sink += a + g; }
    static void left3() { left4(1, 2, 3, 4, 5, 6, sink); work(); }
    static void left2() { pause(); left3(); work(); }
    static void left1(int depth) { if (depth > 0) left1(depth - 1); else left2(); sink++; }

    static void right4() { pause(); pause(); }
    static void right3(long a, long b, long c, long d, long e, long f, long g, long h) { right4(); work(); sink += h; }
    static void right2() { pause(); right3(1, 2, 3, 4, 5, 6, 7, sink); work(); }
    static void right1(int depth) { if (depth > 0) right1(depth - 1); else right2(); sink++; }

    static void left() { while (System.nanoTime() < end) left1(149); }
    static void right() { while (System.nanoTime() < end) right1(6); }

    public static void main(String[] args) throws Exception {
        warm = System.nanoTime() + 500_000_000;
        end = warm + (long) (Double.parseDouble(args[0]) * 1e9);
        List<Thread> threads = new ArrayList<>();
        for (int i = 0; i < 20; i++) {
            Runnable task = i % 2 == 0 ? Frozen::left : Frozen::right;
            threads.add((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task));
        }
        for (Thread thread : threads) thread.join();
        // Samples are read some milliseconds late, and new code cannot be read once the JVM has gone.
        Thread.sleep(300);
    }
}
