public class Overloads {
    static volatile long sink;

    static void spin() {
        for (long end = System.nanoTime() + 400_000_000; System.nanoTime() < end; ) sink++;
    }

    static void add(int number) { spin(); }

    static void add(String[] words) { spin(); }

    public static void main(String[] arguments) {
        add(1);
        add(arguments);
    }
}
