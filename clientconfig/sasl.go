package clientconfig

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/login"
)

// loginVariables turn SASL on, whatever security.protocol is.
var loginVariables = []string{"MILLRACE_SASL_MECHANISM", "MILLRACE_SASL_USERNAME", "MILLRACE_SASL_PASSWORD", "MILLRACE_OAUTH_TOKEN_URL"}

// continuationHint is about the usual reason for an option that seems to be there and is not.
const continuationHint = ", each of whose lines but the last must end in \\"

// logIn sets config.Net.SASL, and reports whether the login is MSK's.
func (s *settings) logIn(config *sarama.Config, brokers []string) (msk bool, err error) {
	jaas, err := jaasOptions(s.take(jaasProperty))
	if err != nil {
		return false, err
	}
	given := s.find("MILLRACE_SASL_MECHANISM", "sasl.mechanism", "sasl.mechanisms")
	mechanism := sarama.SASLMechanism(strings.ToUpper(strings.ReplaceAll(given.value, "_", "-")))
	if mechanism == "" && s.anySet("MILLRACE_OAUTH_TOKEN_URL") {
		mechanism = sarama.SASLTypeOAuth
	}

	sasl := &config.Net.SASL
	sasl.Enable, sasl.Mechanism = true, cmp.Or(mechanism, sarama.SASLTypePlaintext)
	switch sasl.Mechanism {
	case sarama.SASLTypePlaintext, sarama.SASLTypeSCRAMSHA256, sarama.SASLTypeSCRAMSHA512:
		return false, s.usePassword(config, jaas)
	case sarama.SASLTypeOAuth, "AWS-MSK-IAM":
		handler, clientHandler := s.find("sasl.login.callback.handler.class"), s.take("sasl.client.callback.handler.class")
		msk = mechanism != sarama.SASLTypeOAuth || strings.Contains(handler.value+clientHandler, "IAMOAuthBearerLoginCallbackHandler")
		sasl.Mechanism = sarama.SASLTypeOAuth // MSK takes IAM's tokens under this mechanism too.
		if msk {
			sasl.TokenProvider, err = s.mskTokens(brokers, jaas)
		} else {
			sasl.TokenProvider, err = s.oauthTokens(handler, jaas)
		}
		return msk, err
	default:
		return false, fmt.Errorf("%s is not supported; PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER and AWS_MSK_IAM are", given.quoted())
	}
}

// takeOption returns the first value of a variable, a JAAS option and a property.
func (s *settings) takeOption(variable, option, property string) string {
	if value := cmp.Or(s.getenv(variable), option); value != "" {
		delete(s.file, property)
		return value
	}
	return s.take(property)
}

func (s *settings) usePassword(config *sarama.Config, jaas map[string]string) error {
	sasl := &config.Net.SASL
	sasl.User = s.takeOption("MILLRACE_SASL_USERNAME", jaas["username"], "sasl.username")
	sasl.Password = s.takeOption("MILLRACE_SASL_PASSWORD", jaas["password"], "sasl.password")
	switch {
	case sasl.User == "":
		return errors.New("SASL needs a user: give MILLRACE_SASL_USERNAME, or username in " + jaasProperty + continuationHint)
	case sasl.Password == "":
		return errors.New("SASL needs a password: give MILLRACE_SASL_PASSWORD, or password in " + jaasProperty + continuationHint)
	case strings.EqualFold(jaas["tokenauth"], "true") && sasl.User == jaas["username"]:
		return errors.New("tokenauth in " + jaasProperty + " asks for a delegation token, which is not supported")
	case sasl.Mechanism == sarama.SASLTypePlaintext:
		return nil
	}
	return millrace.UseSCRAM(config, sasl.Mechanism, sasl.User, sasl.Password)
}

func (s *settings) mskTokens(brokers []string, jaas map[string]string) (sarama.AccessTokenProvider, error) {
	if login.NewMSKIssuer == nil {
		return nil, errors.New(`MSK IAM needs AWS's signer: add import _ "github.com/millrace/millrace/mskiam" to the program`)
	}
	issue, err := login.NewMSKIssuer(login.MSK{
		Brokers: brokers,
		Region:  strings.TrimSpace(s.getenv("MILLRACE_AWS_REGION")),
		Option:  func(name string) string { return jaas[name] },
	})
	if err != nil {
		return nil, err
	}
	return login.NewTokens(issue, login.DefaultTimeout, nil), nil
}
