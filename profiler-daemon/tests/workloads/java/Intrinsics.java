import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.security.*;
import java.util.*;
import java.util.zip.*;
import javax.crypto.*;
import javax.crypto.spec.*;

/** Spends args[0] seconds on each family of HotSpot's stub routines that this JDK has, below `repeat`. */
public class Intrinsics {
    interface Work { void run() throws Exception; }
    interface Setup { Work make() throws Exception; }

    static final byte[] BYTES = new byte[16384], OTHER = new byte[16384 + 64];
    static final Random RANDOM = new Random(1);
    static volatile Object kept;
    static volatile double sink = 0.7;
    static long budget, turn;

    static void repeat(Setup setup) throws Exception {
        Work work;
        try {
            work = setup.make();
        } catch (NoSuchAlgorithmException | NoSuchMethodException | ClassNotFoundException tooNew) {
            return;
        }
        for (long end = System.nanoTime() + budget; System.nanoTime() < end;) work.run();
    }

    static Work cipher(String name, int mode) throws Exception {
        Cipher cipher = Cipher.getInstance(name);
        SecretKeySpec key = new SecretKeySpec(new byte[32], name.split("[/-]")[0]);
        return () -> {
            byte[] nonce = ByteBuffer.allocate(name.contains("ChaCha") || name.contains("GCM") ? 12 : 16).putLong(++turn).array();
            if (name.contains("ECB")) cipher.init(mode, key);
            else cipher.init(mode, key, name.contains("GCM") ? new GCMParameterSpec(128, nonce) : new IvParameterSpec(nonce));
            cipher.doFinal(BYTES, 0, BYTES.length, OTHER);
        };
    }

    static Work signature(String keys, String name) throws Exception {
        KeyPair pair = KeyPairGenerator.getInstance(keys).generateKeyPair();
        Signature signer = Signature.getInstance(name);
        return () -> { signer.initSign(pair.getPrivate()); kept = signer.sign(); };
    }

    static Work checksum(Checksum sum) { return () -> sum.update(BYTES, 0, BYTES.length); }

    static Work arrays() {
        short[] shorts = new short[4096];
        int[] ints = new int[4096];
        long[] longs = new long[4096];
        Object[] objects = new Object[1024], strings = new String[1024];
        Arrays.fill(objects, "a");
        return () -> {
            System.arraycopy(BYTES, 0, OTHER, 1, 9000); System.arraycopy(OTHER, 0, OTHER, 1, 9000);
            System.arraycopy(shorts, 0, shorts, 1, 4000); System.arraycopy(shorts, 1, shorts, 0, 4000);
            System.arraycopy(ints, 0, ints, 1, 4000); System.arraycopy(ints, 1, ints, 0, 4000);
            System.arraycopy(longs, 0, longs, 1, 4000); System.arraycopy(longs, 1, longs, 0, 4000);
            System.arraycopy(objects, 0, objects, 1, 1000); System.arraycopy(objects, 0, strings, 0, 1000);
            Arrays.fill(OTHER, (byte) 1); Arrays.fill(shorts, (short) 1); Arrays.fill(ints, 1);
            kept = Arrays.equals(ints, ints.clone()) + "" + ByteBuffer.wrap(BYTES).compareTo(ByteBuffer.wrap(BYTES.clone()));
        };
    }

    static Work numbers() {
        BigInteger large = new BigInteger(4096, RANDOM), odd = new BigInteger(1024, RANDOM).setBit(0), exponent = BigInteger.valueOf(17);
        return () -> {
            kept = large.multiply(odd).add(odd.pow(2)).shiftLeft(3).shiftRight(7);
            kept = odd.shiftRight(1).modPow(exponent, odd);
        };
    }

    static void functions() {
        double x = sink;
        for (int i = 0; i < 20; i++) {
            x = Math.sin(x) + Math.cos(x * 1e9) + Math.tan(x) + Math.exp(x) + Math.log(x) + Math.log10(x) + Math.pow(x, 1.7);
            x = 0.1 + Math.abs(Math.tanh(x) + Math.cbrt(x)) % 1.3;
        }
        sink = x;
    }

    public static void main(String[] args) throws Exception {
        budget = (long) (Double.parseDouble(args[0]) * 1e9);
        RANDOM.nextBytes(BYTES);
        for (String name : "MD5 SHA-1 SHA-256 SHA-512 SHA3-256".split(" "))
            repeat(() -> { MessageDigest digest = MessageDigest.getInstance(name); return () -> { digest.update(BYTES, 0, 2048); digest.digest(); }; });
        for (String mode : "ECB CBC CTR GCM".split(" ")) repeat(() -> cipher("AES/" + mode + "/NoPadding", Cipher.ENCRYPT_MODE));
        for (String mode : "ECB CBC".split(" ")) repeat(() -> cipher("AES/" + mode + "/NoPadding", Cipher.DECRYPT_MODE));
        repeat(() -> cipher("ChaCha20-Poly1305", Cipher.ENCRYPT_MODE));
        repeat(() -> signature("EC", "SHA256withECDSA"));
        repeat(() -> signature("ML-DSA", "ML-DSA"));
        repeat(() -> { KeyPairGenerator keys = KeyPairGenerator.getInstance("ML-KEM"); return () -> kept = keys.generateKeyPair(); });
        repeat(() -> checksum(new CRC32()));
        repeat(() -> checksum(new Adler32()));
        repeat(() -> checksum((Checksum) Class.forName("java.util.zip.CRC32C").getConstructor().newInstance()));
        repeat(() -> () -> kept = Base64.getDecoder().decode(Base64.getEncoder().encode(Arrays.copyOf(BYTES, 2048))));
        repeat(() -> { int[] values = RANDOM.ints(500).toArray(); return () -> Arrays.sort(values.clone()); });
        repeat(() -> { String text = Base64.getEncoder().encodeToString(BYTES); return () -> kept = text.indexOf("no such words"); });
        repeat(Intrinsics::arrays);
        repeat(Intrinsics::numbers);
        repeat(() -> Intrinsics::functions);
        // Samples are read some milliseconds late, and new code cannot be read once the JVM has gone.
        Thread.sleep(300);
    }
}
