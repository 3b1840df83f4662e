import java.util.List;
import javax.security.auth.callback.Callback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerTokenCallback;
import software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler;

/** Prints the token that aws-msk-iam-auth makes of the environment's credentials. */
public class AwsToken {
    public static void main(String[] arguments) throws Exception {
        var handler = new IAMOAuthBearerLoginCallbackHandler();
        handler.configure(java.util.Map.of(), "OAUTHBEARER", List.of());
        var callback = new OAuthBearerTokenCallback();
        handler.handle(new Callback[] {callback});
        System.out.print(callback.token().value());
    }
}
