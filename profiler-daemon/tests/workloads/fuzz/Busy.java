import java.util.concurrent.CountDownLatch;

/** Keeps a thread in each kind of Java frame, and says when the compilers have had their turn. */
public class Busy {
    static final CountDownLatch WARM = new CountDownLatch(4);
    static final byte[] BYTES = new byte[1 << 16];
    static volatile long sink;
    static volatile boolean hasYielded;

    static long leaf(long x) {
        for (int i = 0; i < 50; i++) x = x * 31 + (x >>> 9);
        return x;
    }

    static void compiled() { sink = leaf(sink) + 1; }

    /** The command line keeps it from the compilers. */
    static void interpreted() { for (int i = 0; i < 9; i++) sink += i; }

    static void inStub() { System.arraycopy(BYTES, 0, BYTES, 1 << 15, 1 << 13); }

    static void inNative() { Thread.yield(); }

    /** On a virtual thread, it leaves its callers in the heap. */
    static void belowFrozenFrames(int depth) {
        if (depth > 0) belowFrozenFrames(depth - 1);
        Thread.yield();
        for (;;) hasYielded = true;
    }

    static void repeat(int kind) {
        if (kind == 4) belowFrozenFrames(60);
        for (long turn = 0;; turn++) {
            if (kind == 0) compiled(); else if (kind == 1) interpreted(); else if (kind == 2) inStub();
            else if (turn < 100 || turn > 30000) inNative();
            if (turn == 30000) WARM.countDown();
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (int number = 0; number < 4; number++) {
            final int kind = number;
            new Thread("a-busy-thread-of-kind-" + kind) {
                public void run() { repeat(kind); }
            }.start();
        }
        WARM.await();
        Runnable virtual = new Runnable() { public void run() { repeat(4); } };
        for (java.lang.reflect.Method method : Thread.class.getMethods()) {
            if (!method.getName().equals("startVirtualThread")) continue;
            method.invoke(null, virtual);
            while (!hasYielded) Thread.sleep(10);
        }
        System.out.println("ready");
    }
}
