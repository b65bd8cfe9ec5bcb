import java.util.Arrays;

/** Runs Kafka's StorageTool once for each group of arguments. Each group ends with ";". */
public final class FormatAll {
    public static void main(String[] args) {
        int start = 0;
        for (int end = 0; end < args.length; end++) {
            if (args[end].equals(";")) {
                int status = kafka.tools.StorageTool.execute(Arrays.copyOfRange(args, start, end), System.out);
                if (status != 0) {
                    System.exit(status);
                }
                start = end + 1;
            }
        }
        System.exit(0);
    }
}
