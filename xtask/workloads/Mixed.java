import java.math.BigInteger;
import java.util.*;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Everyday library code, heavily inlined, with a few hot methods. The argument is the number of rounds. */
public class Mixed {
    static final Pattern WORD = Pattern.compile("([a-f]+)([0-9]+)");
    static volatile long sink;

    static List<String> words(Random random) {
        List<String> words = new ArrayList<>();
        // Rounds of one length would fall into step with a profiler's clock.
        for (int left = 100 + random.nextInt(8000); left > 0; left--) words.add(Integer.toHexString(random.nextInt(1 << 20)));
        return words;
    }

    static long count(List<String> words) {
        Map<String, Integer> counts = new HashMap<>();
        for (int pass = 0; pass < 4; pass++) for (String word : words) counts.merge(word, 1, Integer::sum);
        return new TreeMap<>(counts).size();
    }

    static long match(List<String> words) {
        return words.stream().filter(word -> WORD.matcher(word).find()).collect(Collectors.joining(",")).length();
    }

    static long sort(Random random) {
        int[] numbers = random.ints(8000).toArray();
        Arrays.sort(numbers);
        return numbers[0];
    }

    static long power(Random random) { return new BigInteger(900, random).pow(20).toString().length(); }

    public static void main(String[] args) {
        Random random = new Random(1);
        for (int round = Integer.parseInt(args[0]); round > 0; round--) {
            List<String> words = words(random);
            sink += count(words) + match(words) + sort(random) + power(random);
        }
    }
}
