package shop;

import com.sun.net.httpserver.HttpServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Scanner;
import java.util.concurrent.Executors;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** A service inside the JDK's HTTP server. It prints its port. Nearly all its time is in code that is not its own. */
public class Shop {
    private static final Object STOCK = new Object();

    static String price(int item) {
        return String.format("%d costs %.2f", item, item * 1.5);
    }

    static String list() {
        return IntStream.range(0, 3000).mapToObj(Shop::price).sorted().collect(Collectors.joining());
    }

    /** Of the threads that come here, one holds the lock and the others wait for it. */
    static String reserve() {
        synchronized (STOCK) {
            return supplier();
        }
    }

    static String supplier() {
        try {
            Thread.sleep(20);
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
        return "reserved";
    }

    static void audit() {
        Executors.newSingleThreadExecutor().execute(() -> {});
    }

    public static void main(String[] args) throws Exception {
        HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        server.setExecutor(Executors.newFixedThreadPool(16));
        server.createContext("/", exchange -> {
            String text = exchange.getRequestURI().getPath().startsWith("/list") ? list() : reserve();
            exchange.sendResponseHeaders(text.isEmpty() ? 500 : 204, -1);
            exchange.close();
        });
        server.start();
        System.out.println(server.getAddress().getPort());
        for (Scanner input = new Scanner(System.in); input.hasNextLine(); System.out.println(input.nextLine())) {
            audit();
        }
        System.exit(0);
    }
}
