import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;

/**
 * Loads, compiles, runs and unloads one class after another. They differ in nothing but their names, so
 * each takes the very place of an earlier one. Class number N runs only below the method `slot` + N % 7.
 */
public class Churn {
    static volatile long sink;

    public static class Short00000 implements Runnable {
        static long step(long x) { for (int i = 0; i < 300; i++) x = x * 31 + (x >>> 9); return x; }
        public void run() { for (int i = 0; i < 20; i++) sink = step(sink); }
        public static volatile long sink;
    }

    static class Loader extends ClassLoader {
        Class<?> define(byte[] bytes) { return defineClass(null, bytes, 0, bytes.length); }
    }

    static int runs;

    static void repeat(Runnable task) { for (int i = 0; i < runs; i++) task.run(); }

    static void slot0(Runnable task) { repeat(task); }
    static void slot1(Runnable task) { repeat(task); }
    static void slot2(Runnable task) { repeat(task); }
    static void slot3(Runnable task) { repeat(task); }
    static void slot4(Runnable task) { repeat(task); }
    static void slot5(Runnable task) { repeat(task); }
    static void slot6(Runnable task) { repeat(task); }

    static void round(String template, int number) throws Exception {
        byte[] bytes = template.replace("Short00000", "Short" + (100000 + number + "").substring(1)).getBytes(StandardCharsets.ISO_8859_1);
        runBelowSlot(number, (Runnable) new Loader().define(bytes).getConstructor().newInstance());
    }

    static void runBelowSlot(int number, Runnable task) {
        // A few live long enough for a slow reader to see them twice.
        runs = number % 30 == 5 ? 60000 : 1500;
        switch (number % 7) {
            case 0: slot0(task); break;
            case 1: slot1(task); break;
            case 2: slot2(task); break;
            case 3: slot3(task); break;
            case 4: slot4(task); break;
            case 5: slot5(task); break;
            default: slot6(task);
        }
    }

    public static void main(String[] args) throws Exception {
        String template = new String(Files.readAllBytes(Paths.get("Churn$Short00000.class")), StandardCharsets.ISO_8859_1);
        for (int number = 1; number <= Integer.parseInt(args[0]); number++) {
            round(template, number);
            System.gc();
        }
        System.out.println(java.lang.management.ManagementFactory.getClassLoadingMXBean().getUnloadedClassCount());
    }
}
