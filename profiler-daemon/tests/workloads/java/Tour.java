import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.security.MessageDigest;
import java.util.function.LongUnaryOperator;

/** Spends a known CPU time in each kind of Java code. Arguments: the JNI library, seconds, and phases. */
public class Tour {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static volatile long sink;
    static volatile Object kept;
    static long budget;

    static long now() { return THREADS.getCurrentThreadCpuTime(); }

    static long leaf(long x) {
        for (int i = 0; i < 500; i++) x = x * 31 + (x >>> 9); // line: leaf
        return x;
    }

    static long middle(long x) {
        return leaf(x) + 1; // line: middle
    }

    static void batch() {
        for (int i = 0; i < 200; i++) sink = middle(sink); // line: batch
    }

    /** It is called once, so its loop is compiled by on-stack replacement. */
    static void plain() {
        for (long end = now() + budget; now() < end;) batch(); // line: plain
    }

    static void descend(int depth) {
        if (depth > 0) descend(depth - 1); else plain();
        sink++;
    }

    static void deep() { descend(1200); }

    interface Step { long apply(long a, long b, long c, long d, long e, long f, long g); }
    static class Add implements Step { public long apply(long a, long b, long c, long d, long e, long f, long g) { return a + g; } }
    static class Xor implements Step { public long apply(long a, long b, long c, long d, long e, long f, long g) { return a ^ g; } }
    static class Mul implements Step { public long apply(long a, long b, long c, long d, long e, long f, long g) { return a * g; } }

    /** Tiny methods behind an interface, so most samples fall in prologues, epilogues and stubs. */
    static void dispatch() {
        Step[] steps = {new Add(), new Xor(), new Mul()};
        for (long end = now() + budget; now() < end;)
            for (int i = 0; i < 20000; i++) sink = steps[i % 3].apply(i, 1, 2, 3, 4, 5, 6);
    }

    static native void throughC();
    static native void scribbleInChildren(int children);

    static void calledBack() { plain(); }
    static void jni() { throughC(); }

    static void intrinsics() throws Exception {
        byte[] from = new byte[1 << 16], to = new byte[1 << 16];
        MessageDigest digest = MessageDigest.getInstance("SHA-256");
        for (long end = now() + budget; now() < end;) {
            for (int i = 0; i < 100; i++) copy(from, to);
            digest.update(from, 0, 4096);
        }
    }

    static void copy(byte[] from, byte[] to) { System.arraycopy(from, 0, to, 0, from.length); }

    /** C2's code for this comparison pushes a register in the middle of the method. */
    static void strings() {
        String[] words = new String[64];
        for (int i = 0; i < words.length; i++) words[i] = Integer.toHexString(i * 4099);
        for (long end = now() + budget; now() < end;)
            for (int i = 0; i < 20000; i++) sink = words[i % 64].compareTo(words[i * 7 % 64]);
    }

    /** Nothing but system calls. */
    static void clock() {
        for (long end = now() + budget; now() < end;) sink++;
    }

    /** The inner loop needs no safepoint, so the next place that the compiler describes is in the inlined clock. */
    static void neighbour(long nanos) {
        long x = 1;
        for (long end = now() + nanos; now() < end;)
            for (int i = 0; i < 200000; i++) x = x * 0x9e3779b97f4a7c15L + (x >>> 9);
        sink = x;
    }

    /** Each turn is one call of a method that holds two inlined ones, and no safepoint. */
    static void holding() {
        for (long end = now() + budget; now() < end;)
            for (int i = 0; i < 200; i++) sink = holder(sink);
    }

    static long holder(long x) { return middle(x) ^ 1; }

    static void thrower(int depth) {
        if (depth == 0) throw new IllegalStateException();
        thrower(depth - 1);
        sink++;
    }

    static void exceptions() {
        for (long end = now() + budget; now() < end;)
            for (int i = 0; i < 100; i++) try { thrower(5); } catch (IllegalStateException expected) { sink++; }
    }

    static void handles() throws Throwable {
        LongUnaryOperator lambda = Tour::middle;
        MethodType type = MethodType.methodType(long.class, long.class);
        MethodHandle handle = MethodHandles.lookup().findVirtual(LongUnaryOperator.class, "applyAsLong", type).bindTo(lambda);
        for (long end = now() + budget; now() < end;)
            for (int i = 0; i < 200; i++) sink = (long) handle.invokeExact(sink);
    }

    /** It keeps some of what it makes, so the collector's barriers have work. */
    static void garbage() {
        Object[][] old = new Object[20000][];
        for (long end = now() + budget; now() < end;)
            for (int i = 0; i < old.length; i++) {
                Object[] other = old[i * 7 % old.length];
                old[i] = new Object[] {new long[8], other == null ? null : other[0]};
            }
        kept = old;
    }

    static class Base { long value() { return 1; } }
    static class Late extends Base { long value() { return 2; } }
    static Base receiver = new Base();

    /** Loading a subclass deoptimizes this method's compiled frame while it waits for the call. */
    static long assuming(boolean last) {
        long value = receiver.value();
        invalidate(last);
        return value + receiver.value();
    }

    static void invalidate(boolean last) {
        if (last) {
            kept = new Late();
            plain();
        }
    }

    static void deoptimized() {
        for (int i = 0; i <= 300000; i++) sink = assuming(i == 300000);
    }

    /** After each yield only the top frames are thawed. */
    static void parked(int depth, int turns) {
        if (depth > 0) parked(depth - 1, turns);
        else for (int i = 0; i < turns; i++) { batch(); Thread.yield(); }
        sink++;
    }

    static void onVirtualThread() {
        for (int i = 0; i < 3000; i++) batch();
        parked(50, 3000);
    }

    static void virtual() throws Exception {
        Runnable task = Tour::onVirtualThread;
        ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task)).join();
    }

    static void corrupt() { scribbleInChildren(24); }

    public static void main(String[] args) throws Throwable {
        System.load(args[0]);
        budget = (long) (Double.parseDouble(args[1]) * 1e9);
        now();
        for (int i = 2; i < args.length; i++) switch (args[i]) {
            case "plain": plain(); break;
            case "deep": deep(); break;
            case "dispatch": dispatch(); break;
            case "jni": jni(); break;
            case "intrinsics": intrinsics(); break;
            case "strings": strings(); break;
            case "exceptions": exceptions(); break;
            case "handles": handles(); break;
            case "clock": clock(); break;
            case "neighbour": for (int turn = 0; turn < 20; turn++) neighbour(budget / 20); break;
            case "holding": holding(); break;
            case "garbage": garbage(); break;
            case "deoptimized": deoptimized(); break;
            case "virtual": virtual(); break;
            case "corrupt": corrupt(); break;
            case "stay": System.out.println("done"); System.in.read(); break;
            default: throw new IllegalArgumentException(args[i]);
        }
        // Samples are read some milliseconds late, and new code cannot be read once the JVM has gone.
        Thread.sleep(300);
    }
}
