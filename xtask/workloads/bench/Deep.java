import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;

/** Does what deep.c does, in Java. */
public class Deep {
    static final int FRAMES = 100, LEAST_NANOS = 1500, MOST_NANOS = 1 << 18, BIN_NANOS = 8;
    static final int[] pauses = new int[MOST_NANOS / BIN_NANOS];
    static int count;

    static void spin(long length) {
        long last = System.nanoTime();
        for (long end = last + length, now; last < end; last = now) {
            now = System.nanoTime();
            if (now - last >= LEAST_NANOS && now - last < MOST_NANOS) {
                pauses[(int) (now - last) / BIN_NANOS]++;
                count++;
            }
        }
    }

    static void nest(int frames, long length) {
        if (frames > 1) nest(frames - 1, length);
        else spin(length);
    }

    public static void main(String[] args) throws Exception {
        nest(FRAMES, (long) (Double.parseDouble(args[0]) * 1e9));
        int bin = 0;
        for (int below = pauses[0]; below < count / 2; ) below += pauses[++bin];
        double seconds = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() / 1e9;
        Files.writeString(Path.of("paused"), bin * BIN_NANOS + " " + seconds);
    }
}
