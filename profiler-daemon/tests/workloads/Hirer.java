import java.io.BufferedReader;
import java.io.InputStreamReader;

/** For each line of input, starts a thread that computes for a third of a second, and then answers. */
public class Hirer extends Thread {
    static volatile long sink;

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        while (input.readLine() != null) {
            hire();
            System.out.println("done");
        }
    }

    static void hire() throws InterruptedException {
        Thread thread = new Hirer();
        thread.start();
        thread.join();
    }

    @Override
    public void run() {
        for (long end = System.nanoTime() + 333_000_000; System.nanoTime() < end;) {
            compute();
        }
    }

    static void compute() {
        for (int turn = 0; turn < 20_000; turn++) {
            sink += turn;
        }
    }
}
