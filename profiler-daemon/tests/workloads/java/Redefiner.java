import java.lang.instrument.ClassDefinition;
import java.lang.instrument.Instrumentation;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;

/**
 * An agent that redefines seven of Churn's classes in turn. They have one loader, so the new methods of one take
 * the places of the old methods of another. Class number N runs only below the method `Churn.slot` + N.
 */
public class Redefiner {
    static Instrumentation instrumentation;

    public static void premain(String options, Instrumentation given) { instrumentation = given; }

    public static void main(String[] args) throws Exception {
        String template = new String(Files.readAllBytes(Paths.get("Churn$Short00000.class")), StandardCharsets.ISO_8859_1);
        Churn.Loader loader = new Churn.Loader();
        Class<?>[] classes = new Class<?>[7];
        for (int round = 0; round < Integer.parseInt(args[0]); round++) {
            int slot = round % 7;
            byte[] bytes = template.replace("Short00000", "Short0000" + slot).getBytes(StandardCharsets.ISO_8859_1);
            if (classes[slot] == null) classes[slot] = loader.define(bytes);
            instrumentation.redefineClasses(new ClassDefinition(classes[slot], bytes));
            Churn.runBelowSlot(round, (Runnable) classes[slot].getConstructor().newInstance());
            if (round % 5 == 0) System.gc();
        }
    }
}
