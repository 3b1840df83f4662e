import java.util.Properties;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.utils.Utils;

/** Logs in with each properties file. An argument NAME=VALUE sets a system property. */
public class Logins {
    public static void main(String[] arguments) throws Exception {
        for (String argument : arguments) {
            String[] property = argument.split("=", 2);
            if (property.length == 2) {
                System.setProperty(property[0], property[1]);
                continue;
            }
            Properties settings = Utils.loadProps(argument);
            try (Admin admin = Admin.create(settings)) {
                admin.describeCluster().nodes().get();
            }
        }
    }
}
