/** Keeps its main thread in outer, middle and leaf. */
public class Chain {
    static long sink;

    static void leaf() { for (int i = 0; i < 1000000; i++) sink = sink * 31 + i; }

    static void middle() { leaf(); sink++; }

    static void outer() { middle(); sink++; }

    public static void main(String[] arguments) {
        for (int turn = 0;; turn++) {
            if (turn == 10) System.out.println("ready");
            outer();
        }
    }
}
