import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.security.Provider;
import java.security.Security;
import java.util.Map;
import java.util.Set;
import javax.security.auth.Subject;
import javax.security.auth.callback.CallbackHandler;
import javax.security.auth.spi.LoginModule;
import javax.security.sasl.SaslServer;
import javax.security.sasl.SaslServerFactory;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Plug-ins that make Apache Kafka behave as the docs of managed brokers say. See managed_kafka.py. */
public class ManagedBroker {
    /** Amazon MSK Serverless's topic settings. A topic named "lag-..." may set compaction lags too. */
    public static class TopicLimits implements CreateTopicPolicy {
        static final Set<String> EDITABLE = Set.of("cleanup.policy", "compression.type", "max.message.bytes",
            "message.timestamp.type", "retention.bytes", "retention.ms");

        public void validate(RequestMetadata topic) {
            if (topic.topic().startsWith("__")) return;
            topic.configs().forEach((name, value) -> {
                boolean allowed = EDITABLE.contains(name)
                    || topic.topic().startsWith("lag-") && name.endsWith("compaction.lag.ms");
                if (!allowed || name.equals("max.message.bytes") && Long.parseLong(value) > 8 << 20)
                    throw new PolicyViolationException(name + " cannot be " + value);
            });
        }

        public void configure(Map<String, ?> settings) {}
        public void close() {}
    }

    /** Offers the mechanism AWS_MSK_IAM. */
    public static class IamLogin implements LoginModule {
        static {
            Security.addProvider(new Provider("IAM", "1", "for tests") {{
                put("SaslServerFactory.AWS_MSK_IAM", IamFactory.class.getName());
            }});
        }

        public void initialize(Subject s, CallbackHandler h, Map<String, ?> state, Map<String, ?> options) {}
        public boolean login() { return true; }
        public boolean commit() { return true; }
        public boolean abort() { return false; }
        public boolean logout() { return true; }
    }

    public static class IamFactory implements SaslServerFactory {
        public SaslServer createSaslServer(String m, String p, String n, Map<String, ?> o, CallbackHandler h) {
            return new IamServer();
        }

        public String[] getMechanismNames(Map<String, ?> options) { return new String[] {"AWS_MSK_IAM"}; }
    }

    /** Asks the test's own server whether the signature is right. */
    static class IamServer implements SaslServer {
        boolean complete;

        public byte[] evaluateResponse(byte[] payload) {
            try {
                var url = URI.create(System.getProperty("iam.url")).toURL();
                var request = (HttpURLConnection) url.openConnection(Proxy.NO_PROXY);
                request.setDoOutput(true);
                request.getOutputStream().write(payload);
                byte[] answer = request.getInputStream().readAllBytes();
                complete = true;
                return answer;
            } catch (IOException refused) {
                throw new SaslAuthenticationException("Access denied");
            }
        }

        public String getMechanismName() { return "AWS_MSK_IAM"; }
        public boolean isComplete() { return complete; }
        public String getAuthorizationID() { return "role"; }
        public Object getNegotiatedProperty(String name) { return null; }
        public byte[] unwrap(byte[] data, int offset, int length) { throw new IllegalStateException(); }
        public byte[] wrap(byte[] data, int offset, int length) { throw new IllegalStateException(); }
        public void dispose() {}
    }
}
