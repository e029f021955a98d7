import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.locks.LockSupport;

/** After a line of input, starts 400 threads that end and 100 that stay. */
public class Starter {
    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String name : new String[] {"C2 Compiler cache", "Notification Thread 1"}) {
            new java.util.Timer(name, true);
        }
        System.out.println("ready");
        input.readLine();
        for (int number = 0; number < 400; number++) {
            runBriefly(number);
        }
        for (int number = 0; number < 100; number++) {
            leak(number);
        }
        System.out.println("done");
        input.readLine();
    }

    static void runBriefly(int number) throws InterruptedException {
        Thread thread = new Thread("brief-" + number);
        thread.start();
        thread.join();
    }

    static void leak(int number) {
        Thread thread = new Thread(() -> {
            while (true) {
                LockSupport.park();
            }
        }, "leaked-thread-with-a-long-name-" + number);
        thread.setDaemon(true);
        thread.start();
        // A thread gives the kernel its name only once it runs.
        while (thread.getState() != Thread.State.WAITING) {
            Thread.yield();
        }
    }
}
