package shop;

import java.math.BigDecimal;
import java.util.Comparator;
import java.util.List;
import java.util.stream.IntStream;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.http.HttpStatus;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;

/** A JSON service, with an error path that every tenth request takes. */
@SpringBootApplication
@RestController
public class Shop {
    record Item(int id, String name, BigDecimal price) {}

    @GetMapping("/orders/{id}")
    List<Item> order(@PathVariable int id) {
        if (id % 10 == 0) throw new ResponseStatusException(HttpStatus.NOT_FOUND);
        return IntStream.range(0, 40)
            .mapToObj(i -> new Item(i, "item %d of order %d".formatted(i, id), BigDecimal.valueOf(id * 31L * i % 9973, 2)))
            .sorted(Comparator.comparing(Item::price))
            .toList();
    }

    /** Its callers queue for one lock, which each holds while it waits for the supplier. */
    @GetMapping("/stock/{id}")
    int stock(@PathVariable int id) throws InterruptedException {
        synchronized (this) { return askSupplier(id); }
    }

    private static int askSupplier(int id) throws InterruptedException {
        Thread.sleep(5);
        return id % 7;
    }

    @GetMapping("/close")
    void close() { new Thread(() -> System.exit(0)).start(); }

    public static void main(String[] args) { SpringApplication.run(Shop.class, args); }
}
