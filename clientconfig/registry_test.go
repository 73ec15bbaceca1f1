package clientconfig_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/clientconfig"
)

const registryURL = "schema.registry.url=https://registry/api\n"

func TestTheRegistrysLoginIsReadInEveryForm(t *testing.T) {
	t.Parallel()
	want := clientconfig.SchemaRegistry{URL: "https://registry/api", Username: "ops", Password: "s3cr:@,"}
	const inURL = "schema.registry.url=https://ops:s3cr%3A%40,@registry/api\n"
	for _, properties := range []string{
		registryURL + "basic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=ops:s3cr:@,",
		registryURL + "schema.registry.basic.auth.user.info=ops:s3cr:@,",
		registryURL + "basic.auth.credentials.source=SASL_INHERIT\n" + plainLogin(`password="s3cr:@,";`),
		inURL,
		inURL + "basic.auth.credentials.source=URL\nbasic.auth.user.info=old:old",
	} {
		assert.Equal(t, want, load(t, anyBroker+properties, nil).SchemaRegistry, properties)
	}
	variables := env{"SCHEMA_REGISTRY": want.URL, "SCHEMA_REGISTRY_USERNAME": want.Username, "SCHEMA_REGISTRY_PASSWORD": want.Password}
	assert.Equal(t, want, load(t, anyBroker+"schema.registry.url=http://old\nbasic.auth.user.info=old:old", variables).SchemaRegistry)
	assert.Equal(t, clientconfig.SchemaRegistry{URL: want.URL, Token: "s3cr"},
		load(t, anyBroker+registryURL+"bearer.auth.credentials.source=STATIC_TOKEN\nbearer.auth.token=s3cr", nil).SchemaRegistry)
	assert.Zero(t, load(t, anyBroker, nil).SchemaRegistry)
}

func TestEveryURLOfTheRegistryIsKept(t *testing.T) {
	t.Parallel()
	const both = "https://a:8081,http://b/api"
	for list, want := range map[string]clientconfig.SchemaRegistry{
		both:                                     {URL: both},
		"https://a:8081 ,, HTTP://b/api,":        {URL: both},
		both + "\nbasic.auth.user.info=ops:s3cr": {URL: both, Username: "ops", Password: "s3cr"},
		"https://ops:s3cr,@a:8081,http://ops:s3cr%2C@b/api": {URL: both, Username: "ops", Password: "s3cr,"},
	} {
		assert.Equal(t, want, load(t, anyBroker+"schema.registry.url="+list, nil).SchemaRegistry, list)
	}

	client, err := tryLoad(t, anyBroker+"schema.registry.url=https://ops:s3cr@a,https://b,https://ops:s3cr2@c,https://ops:s3cr@d", nil)
	require.NoError(t, err)
	assert.Equal(t, clientconfig.SchemaRegistry{URL: "https://a,https://d", Username: "ops", Password: "s3cr"}, client.SchemaRegistry)
	require.Len(t, client.Warnings, 2)
	assert.Contains(t, client.Warnings[0], "URL 2 of schema.registry.url is ignored")
}

// A URL that reached schemaregistry.New and was refused there would end commands that need no registry.
func TestAURLThatTheCodecWouldRefuseIsAWarning(t *testing.T) {
	t.Parallel()
	for _, list := range []string{"http://a:8081,b:8081", "http://a?key=s3cr", "http://a#old", "http://:8081", "http://a,http://", ","} {
		client, err := tryLoad(t, anyBroker+"schema.registry.url="+list, nil)
		require.NoError(t, err)
		assert.Zero(t, client.SchemaRegistry, list)
		require.Len(t, client.Warnings, 1, list)
		assert.Contains(t, client.Warnings[0], "the Schema Registry is not used")
	}
}

func TestTheRegistryHasItsOwnStores(t *testing.T) {
	t.Parallel()
	authority := newAuthority()
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = authority.serverConfig(authority.issue("registry", loopback))
	server.StartTLS()
	defer server.Close()
	client := load(t, anyBroker+"schema.registry.url="+server.URL+"\nschema.registry.ssl.truststore.location="+file(t, authority.certPEM())+
		"\nschema.registry.ssl.keystore.password=s3cr\nschema.registry.ssl.keystore.location="+file(t, jksOf(authority.issue("ops"))),
		env{"TLS_CA": file(t, newAuthority().certPEM())})

	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, client.SchemaRegistry.URL, nil))
	response, err := (&http.Transport{TLSClientConfig: client.SchemaRegistry.TLS, DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Empty(t, client.Sarama.Net.TLS.Config.Certificates)
}

func TestABadRegistryIsAnErrorOnlyIfTheEnvironmentAsksForOne(t *testing.T) {
	t.Parallel()
	for want, properties := range map[string]string{
		"basic.auth.user.info must be user:password":    "basic.auth.user.info=s3cr",
		`source "CUSTOM" is not one of`:                 "basic.auth.credentials.source=CUSTOM",
		`source "OAUTHBEARER" is not supported`:         "bearer.auth.credentials.source=OAUTHBEARER",
		"schema.registry.ssl.truststore.location: open": "schema.registry.ssl.truststore.location=missing.jks",
		"cannot resolve ${env:UNSET}":                   providers + "basic.auth.user.info=${env:UNSET}",
	} {
		client, err := tryLoad(t, anyBroker+registryURL+properties, nil)
		require.NoError(t, err)
		assert.Zero(t, client.SchemaRegistry)
		require.Len(t, client.Warnings, 1)
		assert.Contains(t, client.Warnings[0], want)

		_, err = tryLoad(t, anyBroker+properties, env{"SCHEMA_REGISTRY": "http://registry"})
		assert.ErrorContains(t, err, want)
	}
	for want, variables := range map[string]env{
		"MILLRACE_SCHEMA_REGISTRY must be a URL": {"SCHEMA_REGISTRY": "ops:s3cr@registry:8081"},
		"a password and no user":                 {"SCHEMA_REGISTRY": "http://registry", "SCHEMA_REGISTRY_PASSWORD": "s3cr"},
		"must be a URL":                          {"SCHEMA_REGISTRY": "https://ops:12/s3cr@registry"},
	} {
		_, err := tryLoad(t, anyBroker, variables)
		assert.ErrorContains(t, err, want)
	}
}
