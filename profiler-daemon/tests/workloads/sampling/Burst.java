import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** Rests, or spins for the seconds given. Then it runs ten new methods for 30 ms each, and exits without cleaning up. */
public class Burst {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();

    static void spin() {
        for (long end = THREADS.getCurrentThreadCpuTime() + 30_000_000; THREADS.getCurrentThreadCpuTime() < end; ) {
            for (int turn = 0; turn < 5000; turn++) {}
        }
    }

    static void step0() { spin(); }
    static void step1() { spin(); }
    static void step2() { spin(); }
    static void step3() { spin(); }
    static void step4() { spin(); }
    static void step5() { spin(); }
    static void step6() { spin(); }
    static void step7() { spin(); }
    static void step8() { spin(); }
    static void step9() { spin(); }

    public static void main(String[] args) throws Exception {
        Thread.sleep(300);
        for (int turn = 0; args.length > 0 && turn < 33 * Integer.parseInt(args[0]); turn++) spin();
        step0(); step1(); step2(); step3(); step4();
        step5(); step6(); step7(); step8(); step9();
        Runtime.getRuntime().halt(0);
    }
}
