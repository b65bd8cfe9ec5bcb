import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.utils.Utils;

/** Asks for the quorum with each properties file, and prints a line for each: "ok", or why not. */
public final class TryClientFiles {
    public static void main(String[] files) {
        for (String file : files) {
            try (Admin admin = Admin.create(Utils.loadProps(file))) {
                admin.describeMetadataQuorum().quorumInfo().get();
                System.out.println("ok");
            } catch (Exception error) {
                Throwable cause = error;
                while (cause.getCause() != null) {
                    cause = cause.getCause();
                }
                System.out.println(cause.toString().replace('\n', ' '));
            }
        }
        System.exit(0);
    }
}
