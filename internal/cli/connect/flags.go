// Package connect puts the command's flags before the environment and the file that clientconfig reads.
package connect

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/millrace/millrace/clientconfig"
	_ "github.com/millrace/millrace/mskiam" // The command can log in to MSK.
)

// Declare adds the flags that say how to reach a cluster.
func Declare(flags *pflag.FlagSet) {
	flags.StringSlice("brokers", nil, "comma-separated `host:port` list")
	flags.String("command-config", "", "Kafka client.properties `file`, for brokers, TLS and SASL")
	flags.Bool("tls", false, "connect with TLS; implied by the other --tls flags")
	flags.String("tls-ca", "", "PEM `file` of the authorities to trust, instead of the system's")
	flags.String("tls-cert", "", "PEM `file` of the client's certificate, for mTLS")
	flags.String("tls-key", "", "PEM `file` of its key, unless that is in the same file")
	flags.String("sasl-mechanism", "", "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM")
	flags.String("sasl-username", "", "user to log in as")
	flags.String("sasl-password", "", "its password; prefer MILLRACE_SASL_PASSWORD, which other users cannot see")
}

// DeclareRegistry adds the flag that names a Schema Registry.
func DeclareRegistry(flags *pflag.FlagSet) {
	flags.String("schema-registry", "", "`URL` of the Schema Registry that has the records' schemas")
}

// Load gives each flag that is not on the command line the value of MILLRACE_<ITS_NAME>, and returns what to connect with.
func Load(flags *pflag.FlagSet) (client clientconfig.Client, err error) {
	byVariable, typed := map[string]*pflag.Flag{}, map[string]bool{}
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "MILLRACE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		byVariable[name], typed[name] = flag, flag.Changed
		if value := os.Getenv(name); value != "" && !flag.Changed && flags.Set(flag.Name, value) != nil {
			err = fmt.Errorf("%s is not a valid value for --%s, which takes a %s", name, flag.Name, flag.Value.Type())
		}
	})
	if err != nil {
		return client, err
	}

	client, err = clientconfig.Load(clientconfig.Options{ClientID: "millrace", Getenv: func(name string) string {
		if flag := byVariable[name]; flag != nil && flag.Changed {
			return text(flag.Value)
		}
		return os.Getenv(name)
	}})
	if err != nil { // It names the variables, and the user may know only the flags.
		return client, errors.New(variable.ReplaceAllStringFunc(err.Error(), func(name string) string {
			switch flag := byVariable[name]; {
			case typed[name]:
				return "--" + flag.Name
			case flag == nil || flag.Changed || flag.Name == "sasl-password":
				return name
			default:
				return "--" + flag.Name + " or " + name
			}
		}))
	}
	network := &client.Sarama.Net
	network.DialTimeout, network.ReadTimeout, network.WriteTimeout = 10*time.Second, 15*time.Second, 15*time.Second
	return client, nil
}

var variable = regexp.MustCompile(`MILLRACE_[A-Z_]+`)

// text returns a flag's value as its variable would have it.
func text(value pflag.Value) string {
	if list, ok := value.(pflag.SliceValue); ok {
		return strings.Join(list.GetSlice(), ",")
	}
	return value.String()
}
