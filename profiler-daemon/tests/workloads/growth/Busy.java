import java.lang.reflect.Proxy;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.TreeMap;
import java.util.function.LongUnaryOperator;

/** For args[0] seconds, starts ten short threads a second. Each runs in a class that is then unloaded. */
public class Busy {
    static volatile long sink;

    static long work(long seed) {
        TreeMap<String, Long> map = new TreeMap<>();
        for (long end = System.nanoTime() + 3_000_000; System.nanoTime() < end; seed++) map.put("key " + seed % 999, seed);
        return map.size();
    }

    public static void main(String[] args) throws Exception {
        for (long round = 0; round < Long.parseLong(args[0]) * 10; round++) {
            ClassLoader loader = new URLClassLoader(new URL[0]);
            Class<?>[] types = {LongUnaryOperator.class};
            LongUnaryOperator job = (LongUnaryOperator) Proxy.newProxyInstance(loader, types, (it, method, with) -> work((Long) with[0]));
            new Thread(() -> sink += job.applyAsLong(sink), "job-" + round).start();
            Thread.sleep(100);
            if (round % 300 == 299) System.gc();
        }
    }
}
