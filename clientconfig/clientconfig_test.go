package clientconfig_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/clientconfig"
	"github.com/millrace/millrace/dlq"
)

func TestOneConfigServesAPublisherASubscriberAndAQueueSafely(t *testing.T) {
	t.Parallel()
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "ops", "s3cr"))
	t.Cleanup(cluster.Close)
	type write struct {
		acks       int16
		idempotent bool
	}
	writes := make(chan write, 100)
	cluster.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		produce := request.(*kmsg.ProduceRequest)
		var batch kmsg.RecordBatch
		assert.NoError(t, batch.ReadFrom(produce.Topics[0].Partitions[0].Records))
		writes <- write{produce.Acks, batch.ProducerID >= 0}
		return nil, nil, false
	})
	client := load(t, "", env{"BROKERS": cluster.ListenAddrs()[0], "SASL_MECHANISM": "SCRAM-SHA-512", "SASL_USERNAME": "ops", "SASL_PASSWORD": "s3cr"})
	client.Sarama.Consumer.Offsets.Initial = sarama.OffsetOldest

	publisher := must(newPublisher(client))
	defer func() { assert.NoError(t, publisher.Close()) }()
	require.NoError(t, publisher.Publish("orders", message.NewMessage("1", nil)))
	assert.Equal(t, write{acks: -1, idempotent: true}, await(t, "the message is written", writes))

	subscriber := must(millrace.NewSubscriber(millrace.SubscriberConfig{Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama, ConsumerGroup: "billing"}, nil))
	defer func() { assert.NoError(t, subscriber.Close()) }()
	msg := await(t, "the message comes", must(subscriber.Subscribe(t.Context(), "orders")))
	assert.Equal(t, "1", msg.UUID)

	queue := must(dlq.New(dlq.Config{Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama, Topic: "orders.dlq", MaxAttempts: 1}, nil))
	defer func() { assert.NoError(t, queue.Close()) }()
	_, err := queue.Middleware(func(*message.Message) ([]*message.Message, error) { return nil, assert.AnError })(msg)
	require.NoError(t, err)
	assert.Equal(t, write{acks: -1, idempotent: true}, await(t, "the message is parked", writes))
	msg.Ack()
}

// settingsOf returns the values in a config that can be compared, by the paths of their fields.
func settingsOf(config *sarama.Config) map[string]string {
	fields := map[string]string{}
	var visit func(path string, value reflect.Value)
	visit = func(path string, value reflect.Value) {
		switch kind := value.Kind(); {
		case kind == reflect.Struct:
			for field, inner := range value.Fields() {
				visit(path+"."+field.Name, inner)
			}
		case kind <= reflect.Float64 || kind == reflect.String:
			fields[path] = fmt.Sprint(value)
		}
	}
	visit("", reflect.ValueOf(*config))
	return fields
}

func TestTheConfigHasEveryDefaultThatMillraceChanges(t *testing.T) {
	t.Parallel()
	loaded, plain := settingsOf(load(t, anyBroker, nil).Sarama), settingsOf(sarama.NewConfig())
	require.Equal(t, "-1", loaded[".Producer.RequiredAcks"])
	for _, defaults := range []*sarama.Config{millrace.DefaultSaramaSubscriberConfig(), millrace.DefaultSaramaSyncPublisherConfig()} {
		for field, value := range settingsOf(defaults) {
			if value != plain[field] {
				assert.Equal(t, value, loaded[field], field)
			}
		}
	}
}

// Not parallel: it sets the environment.
func TestTheEnvironmentNamesTheFileAndOverridesIt(t *testing.T) {
	t.Setenv("MILLRACE_COMMAND_CONFIG", file(t, "bootstrap.servers=a:1\nsecurity.protocol=SASL_SSL\nsasl.username=ops\nsasl.password=old\nclient.id=billing"))
	t.Setenv("MILLRACE_BROKERS", "b:2, SASL_SSL://c:3/")
	t.Setenv("MILLRACE_SASL_PASSWORD", "new")
	t.Setenv("MILLRACE_TLS", "false")
	client, err := clientconfig.Load(clientconfig.Options{ClientID: "unused"})
	require.NoError(t, err)
	network := client.Sarama.Net
	assert.Equal(t, []any{[]string{"b:2", "c:3"}, "billing", "ops", "new", false},
		[]any{client.Brokers, client.Sarama.ClientID, network.SASL.User, network.SASL.Password, network.TLS.Enable})
	assert.Empty(t, client.Warnings)

	client, err = clientconfig.Load(clientconfig.Options{File: file(t, "sasl.username=other"), ClientID: "shipping"})
	require.NoError(t, err)
	assert.Equal(t, []string{"shipping", "other"}, []string{client.Sarama.ClientID, client.Sarama.Net.SASL.User})
}

func TestAFileForKcatIsRead(t *testing.T) {
	t.Parallel()
	broker := startBroker(t, kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "ops", "s3cr"))
	require.NoError(t, publish(t, load(t, strings.Replace(broker, "bootstrap.servers", "metadata.broker.list", 1)+
		"security.protocol=sasl_plaintext\nsasl.mechanisms=SCRAM-SHA-256\nsasl.username=ops\nsasl.password=s3cr", nil)))
}

func TestAPropertyWithNoEffectIsNamed(t *testing.T) {
	t.Parallel()
	client, err := tryLoad(t, anyBroker+"isolation.level=read_committed\nsasl.password=s3cr\ns3cr", nil)
	require.NoError(t, err)
	require.Len(t, client.Warnings, 3)
	assert.Contains(t, client.Warnings[0], "isolation.level is ignored")
	assert.Contains(t, client.Warnings[1], "a line that is not name=value")
	assert.Contains(t, client.Warnings[2], "sasl.password is ignored")
}

func TestMistakesAreNamedWithoutTheSecretsInThem(t *testing.T) {
	t.Parallel()
	const sasl = anyBroker + "security.protocol=SASL_SSL\n"
	refused(t, map[string]string{
		"no brokers": "client.id=a",
		"bootstrap.servers takes host:port: address a":  "bootstrap.servers=a",
		"metadata.broker.list takes host:port, with no": "metadata.broker.list=ops:s3cr@a:1",
		"with no quotes":                               `bootstrap.servers="a:1"`,
		`security.protocol "TLS" is not one of`:        anyBroker + "security.protocol=TLS",
		"security.protocol, whose value has quotes":    anyBroker + "security.protocol=SSL # s3cr",
		`sasl.mechanism "GSSAPI" is not supported`:     sasl + "sasl.mechanism=GSSAPI",
		"sasl.mechanism has another property":          sasl + "sasl.mechanism=PLAIN \\\nsasl.password=s3cr",
		"bootstrap.servers has another property":       "bootstrap.servers=a:1,sasl.password=s3cr",
		"ssl.truststore.location has another property": anyBroker + "security.protocol=SSL\nssl.truststore.location=a\\\nssl.truststore.password=s3cr",
		"delegation token":                             sasl + `sasl.jaas.config=M required username="a" password="s3cr" tokenauth="true";`,
	})
	for want, variables := range map[string]env{
		"MILLRACE_TLS must be true or false":          {"BROKERS": "a:1", "TLS": "s3cr"},
		"MILLRACE_TLS_KEY: it takes the path":         {"BROKERS": "a:1", "TLS_KEY": "-----BEGIN PRIVATE KEY-----s3cr"},
		"client properties: it takes the path":        {"COMMAND_CONFIG": anyBroker + "sasl.password=s3cr"},
		"SASL needs a user: give MILLRACE_SASL_USERN": {"BROKERS": "a:1", "SASL_PASSWORD": "s3cr"},
	} {
		_, err := tryLoad(t, "", variables)
		assert.ErrorContains(t, err, want)
	}
}

func TestPrintingAClientShowsNoSecret(t *testing.T) {
	t.Parallel()
	const cluster = anyBroker + "security.protocol=SASL_SSL\nsasl.username=ops\nsasl.password=s3cr\nschema.registry.url=https://registry\n"
	for _, login := range []string{"basic.auth.user.info=ops:s3cr", "bearer.auth.token=s3cr"} {
		client := load(t, cluster+login, nil)
		require.Equal(t, "s3cr", client.SchemaRegistry.Password+client.SchemaRegistry.Token)
		for _, value := range []any{client, &client, client.SchemaRegistry, &client.SchemaRegistry, []clientconfig.Client{client}} {
			for _, shown := range []string{fmt.Sprintf("%v %+[1]v %#[1]v %[1]s %[1]q", value), string(must(json.Marshal(value)))} {
				assert.Contains(t, shown, "https://registry")
				assert.NotContains(t, shown, "s3cr")
			}
		}
	}
}

func TestMSKWithoutItsPackageSaysWhatToImport(t *testing.T) {
	t.Parallel()
	for _, login := range []string{
		"sasl.mechanism=AWS_MSK_IAM",
		"sasl.mechanism=OAUTHBEARER\nsasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler",
	} {
		_, err := tryLoad(t, anyBroker+"security.protocol=SASL_SSL\n"+login, nil)
		assert.ErrorContains(t, err, `import _ "github.com/millrace/millrace/mskiam"`)
	}
}

func TestAProgramCompilesOnlyWhatItAsksFor(t *testing.T) {
	t.Parallel()
	for path, unwanted := range map[string]string{
		".":  `github.com/aws|github.com/spf13|github.com/twmb`,
		"..": `github.com/aws|oauth2|pkcs8|pkcs12|keystore|magiconair|clientconfig|internal/login`,
	} {
		imports := string(must(exec.CommandContext(t.Context(), "go", "list", "-deps", path).Output()))
		require.Contains(t, imports, "sarama")
		assert.NotRegexp(t, unwanted, imports, path)
	}
}
