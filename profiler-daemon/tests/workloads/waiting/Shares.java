import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.ByteBuffer;
import java.nio.channels.Pipe;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Scanner;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;

/** The same rounds and the same answers as shares.c. */
public class Shares {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static final Object LOCK = new Object();
    static final LinkedBlockingQueue<Boolean> ORDERS = new LinkedBlockingQueue<>();
    static Pipe pipe;
    static volatile long sink;

    interface Work {
        void run() throws Exception;
    }

    static void compute() {
        for (long end = THREADS.getCurrentThreadCpuTime() + 20_000_000; THREADS.getCurrentThreadCpuTime() < end; ) {
            for (int turn = 0; turn < 10_000; turn++) sink++;
        }
    }

    static void doze() throws Exception {
        Thread.sleep(30);
    }

    static void contend() {
        synchronized (LOCK) {
            sink++;
        }
    }

    static void receive() throws Exception {
        ORDERS.put(false);
        pipe.source().read(ByteBuffer.allocate(1));
    }

    static void partner() throws Exception {
        while (true) {
            if (ORDERS.take()) {
                synchronized (LOCK) {
                    pipe.sink().write(ByteBuffer.allocate(1));
                    Thread.sleep(10);
                }
            } else {
                Thread.sleep(40);
                pipe.sink().write(ByteBuffer.allocate(1));
            }
        }
    }

    static void idleForever() throws Exception {
        new CountDownLatch(1).await();
    }

    static Thread start(String name, Work work) {
        Thread thread = new Thread(() -> {
            try {
                work.run();
            } catch (Exception error) {
                Runtime.getRuntime().halt(1);
            }
        }, name);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    static long unusedNanos() {
        return System.nanoTime() - THREADS.getCurrentThreadCpuTime();
    }

    static long runDelay() throws Exception {
        return Long.parseLong(Files.readAllLines(Paths.get("/proc/thread-self/schedstat")).get(0).split(" ")[1]);
    }

    static void timed(double[] seconds, int index, Work work, Callable<Long> offClock) throws Exception {
        long off = offClock.call(), began = System.nanoTime();
        work.run();
        seconds[index] += (System.nanoTime() - began) / 1e9;
        seconds[4 + index] += (offClock.call() - off) / 1e9;
    }

    public static void main(String[] arguments) throws Exception {
        pipe = Pipe.open();
        // Loads the classes that it needs.
        runDelay();
        start("partner", Shares::partner);
        Thread idler = start("idler-with-a-long-name", Shares::idleForever);
        while (idler.getState() != Thread.State.WAITING) Thread.sleep(1);
        for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
            double[] seconds = new double[8];
            long end = System.nanoTime() + (long) (Double.parseDouble(input.nextLine()) * 1e9);
            while (System.nanoTime() < end) {
                timed(seconds, 0, Shares::compute, Shares::runDelay);
                timed(seconds, 1, Shares::doze, Shares::unusedNanos);
                ORDERS.put(true);
                pipe.source().read(ByteBuffer.allocate(1));
                timed(seconds, 2, Shares::contend, Shares::unusedNanos);
                timed(seconds, 3, Shares::receive, Shares::unusedNanos);
            }
            for (double figure : seconds) System.out.print(figure + " ");
            System.out.println();
        }
    }
}
