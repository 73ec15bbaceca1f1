package clientconfig_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/logintest"
)

// plainLogin returns the properties of the user ops, whose login module goes on with options.
func plainLogin(options string) string {
	return "security.protocol=SASL_PLAINTEXT\nsasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username=\"ops\" " +
		strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace(options) + "\n"
}

func TestTheJAASPasswordIsReadAsJavaReadsIt(t *testing.T) {
	t.Parallel()
	for options, password := range map[string]string{
		// These passwords are what Kafka 4.4's JaasContext gives.
		`password="p"; // password="old"`:       "p",
		`password="p" /* password="old" */;`:    "p",
		`/* password="old" */ password="p";`:    "p",
		`password /* a */ = /* "old" */ "p";`:   "p",
		`password="p"; /* it's password="old"`:  "p",
		"password=\"p\" / password=\"old\"\n;":  "p",
		"// password=\"old\"\npassword=\"p\";":  "p",
		`password=p/* password="old" */;`:       "p",
		`password="\101\60\7\400\377x\8";`:      "A0\a 0ÿx8",
		`password="a\tb\nc\qd\\e\a\v\u0041\"";`: "a\tb\nc" + `qd\e` + "\a\vu0041\"",
		`password='a"b//c/*d*/;#';`:             `a"b//c/*d*/;#`,
		`password="p" note="password='old'";`:   "p",
		`password="p" old.password="old";`:      "p",
		`password="old" password="p";`:          "p",
		`"password" = "p"x="y";`:                "p",
		`password=abc-d_e$f.g9é;`:               "abc-d_e$f.g9é",
		// Java refuses these, but their meaning is plain.
		`password=1a@b/c+=;`:             "1a@b/c+=",
		`password=p`:                     "p",
		`, password="p";;`:               "p",
		`; password="p";`:                "p",
		`password="p"; # password="old"`: "p",
	} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			broker := startBroker(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "ops", password))
			client := load(t, broker+plainLogin(options), nil)
			assert.Equal(t, password, client.Sarama.Net.SASL.Password, options)
			assert.NoError(t, publish(t, client), options)
		})
	}
	refused(t, map[string]string{
		"a quote that is not closed": anyBroker + plainLogin(`password="s3cr;`),
		`is written \\"`:             anyBroker + plainLogin(`password="s3cr"s3cr";`),
		"more than one login module": anyBroker + plainLogin(`password="s3cr"; Other required password="s3cr2";`),
		"SASL needs a password":      anyBroker + plainLogin(`; // password="s3cr"`),
	})
}

const providers = `config.providers=env, file,secrets,vault
config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider
config.providers.secrets.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider
config.providers.vault.class=com.example.VaultProvider
`

func TestConfigProvidersAreResolved(t *testing.T) {
	t.Parallel()
	broker := startBroker(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "ops", "s3cr${env:X}"))
	directory := filepath.ToSlash(t.TempDir())
	require.NoError(t, os.WriteFile(directory+"/password", []byte("s3cr${env:X}\n"), 0o600))
	limits := "config.providers.secrets.param.allowed.paths=/none," + directory + "\nconfig.providers.env.param.allowlist.pattern=[A-Z]+\n"
	for _, password := range []string{
		"${env:PASSWORD}", "${env::PASSWORD}", "${env:HEAD}${env:TAIL}", "${secrets:" + directory + ":password}",
		"${file:" + file(t, "kafka.password = s3cr${env:X}") + ":kafka.password}",
	} {
		variables := env{"PASSWORD": "s3cr${env:X}", "HEAD": "s3", "TAIL": "cr${env:X}"}
		assert.NoError(t, publish(t, load(t, broker+providers+limits+plainLogin(`password="`+password+`";`), variables)), password)
	}
	assert.Equal(t, []string{"a:1"}, load(t, providers+"bootstrap.servers=${env:HOST}:1", env{"HOST": "a"}).Brokers)
	assert.Equal(t, []string{"b:1"}, load(t, providers+"bootstrap.servers=${env:UNSET}", env{"BROKERS": "b:1"}).Brokers)
}

func TestAReferenceThatCannotBeResolvedIsRefusedByName(t *testing.T) {
	t.Parallel()
	with := func(password string) string { return anyBroker + providers + plainLogin(`password="`+password+`";`) }
	secrets := file(t, "other=s3cr")
	refused(t, map[string]string{
		"${env:UNSET} in sasl.jaas.config: the variable is not set": with("${env:UNSET}"),
		"takes only a variable's name":                              with("${env:a:B}"),
		"the file has no such property":                             with("${file:" + secrets + ":password}"),
		"open missing.properties":                                   with("${file:missing.properties:password}"),
		"${secrets:missing:password} in sasl.jaas.config: open":     with("${secrets:missing:password}"),
		`class "com.example.VaultProvider" is not supported`:        with("${vault:kafka:password}"),
		"allowed.paths does not allow":                              with("${file:"+secrets+":other}") + "config.providers.file.param.allowed.paths=/none",
		"allowlist.pattern does not allow":                          with("${env:HOME}") + "config.providers.env.param.allowlist.pattern=KAFKA_.*",
	})

	client, err := tryLoad(t, anyBroker+plainLogin(`password="${env:s3cr}";`), nil)
	require.NoError(t, err)
	assert.Equal(t, "${env:s3cr}", client.Sarama.Net.SASL.Password)
	require.Len(t, client.Warnings, 1)
	assert.Contains(t, client.Warnings[0], "config.providers does not list env")
}

func TestAMechanismThatTheBrokerLacksIsNamed(t *testing.T) {
	t.Parallel()
	client := load(t, "", env{
		"BROKERS": logintest.NewBroker(t, 0).Address, "SASL_MECHANISM": "SCRAM-SHA-256", "SASL_USERNAME": "ops", "SASL_PASSWORD": "s3cr",
	})
	const want = "check that the listener offers the SASL mechanism SCRAM-SHA-256"
	assert.ErrorContains(t, publish(t, client), want)

	subscriber := must(millrace.NewSubscriber(millrace.SubscriberConfig{Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama, ConsumerGroup: "billing"}, nil))
	_, err := subscriber.Subscribe(t.Context(), "orders")
	assert.ErrorContains(t, err, want)
	assert.NoError(t, subscriber.Close())

	queue := must(dlq.New(dlq.Config{Brokers: client.Brokers, OverwriteSaramaConfig: client.Sarama, Topic: "orders.dlq"}, nil))
	_, err = queue.Summary(t.Context(), dlq.Query{})
	assert.ErrorContains(t, err, want)
	assert.NoError(t, queue.Close())

	client.Brokers = []string{"127.0.0.1:1"}
	assert.NotContains(t, publish(t, client).Error(), "mechanism")
}
