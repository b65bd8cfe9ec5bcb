import java.io.PrintStream;
import java.util.Arrays;
import kafka.tools.StorageTool;

/** Runs Kafka's StorageTool once for each group of arguments. Each group ends with ";". */
public final class FormatAll {
    public static void main(String[] args) throws Exception {
        int start = 0;
        for (int end = 0; end < args.length; end++) {
            if (args[end].equals(";")) {
                int status = execute(Arrays.copyOfRange(args, start, end));
                if (status != 0) {
                    System.exit(status);
                }
                start = end + 1;
            }
        }
        System.exit(0);
    }

    private static int execute(String[] args) throws Exception {
        try {
            return (int) StorageTool.class.getMethod("execute", String[].class, PrintStream.class).invoke(null, args, System.out);
        } catch (NoSuchMethodException older) {
            return (int) StorageTool.class.getMethod("execute", String[].class).invoke(null, (Object) args);
        }
    }
}
