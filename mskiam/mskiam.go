// Package mskiam lets clientconfig.Load log in to Amazon MSK with IAM, through AWS's own signer.
// Import it for that effect alone:
//
//	import _ "github.com/millrace/millrace/mskiam"
//
// The mechanism is then AWS_MSK_IAM, or OAUTHBEARER with AWS's IAMOAuthBearerLoginCallbackHandler.
// The credentials are those that the AWS SDK finds, or those of awsProfileName or awsRoleArn in sasl.jaas.config.
// The region is the first of MILLRACE_AWS_REGION, the one in a broker's name, and the SDK's.
//
// This package has not been tried on a real MSK cluster.
package mskiam

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/millrace/millrace/internal/login"
)

func init() { login.NewMSKIssuer = newIssuer }

func newIssuer(settings login.MSK) (login.Issue, error) {
	ctx, cancel := context.WithTimeout(context.Background(), login.DefaultTimeout)
	defer cancel()
	sdk, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(cmp.Or(settings.Region, regionOf(settings.Brokers))),
		config.WithSharedConfigProfile(settings.Option("awsProfileName")),
		// The SDK's look-up of credentials outlives its caller's context, and later callers wait for it.
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(login.DefaultTimeout)),
		config.WithCredentialsCacheOptions(renewEarly))
	if err != nil {
		return nil, fmt.Errorf("cannot read AWS's settings for MSK IAM: %w", err)
	}
	if sdk.Region == "" {
		return nil, errors.New("MSK IAM needs a region, and the brokers' names have none: give MILLRACE_AWS_REGION or AWS_REGION")
	}
	provider := sdk.Credentials
	if settings.Option("awsRoleArn") != "" {
		provider = assumeRole(sdk, settings.Option)
	}
	return func(ctx context.Context) (string, time.Time, error) { return sign(ctx, sdk.Region, provider) }, nil
}

// renewEarly keeps a token from being signed with credentials that are about to expire.
func renewEarly(options *aws.CredentialsCacheOptions) { options.ExpiryWindow = time.Minute }

var mskAddress = regexp.MustCompile(`\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?\.?:\d+$`)

// regionOf returns the region in the first broker's name that has one.
func regionOf(brokers []string) string {
	for _, broker := range brokers {
		if match := mskAddress.FindStringSubmatch(broker); match != nil {
			return match[1]
		}
	}
	return ""
}

// assumeRole reads the options that AWS's library for Java has for a role.
func assumeRole(sdk aws.Config, option func(string) string) aws.CredentialsProvider {
	sdk.Region = cmp.Or(option("awsStsRegion"), sdk.Region)
	if id := option("awsRoleAccessKeyId"); id != "" {
		sdk.Credentials = credentials.NewStaticCredentialsProvider(id, option("awsRoleSecretAccessKey"), option("awsRoleSessionToken"))
	}
	role := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(sdk), option("awsRoleArn"), func(role *stscreds.AssumeRoleOptions) {
		role.RoleSessionName = cmp.Or(option("awsRoleSessionName"), signer.DefaultSessionName)
		if id := option("awsRoleExternalId"); id != "" {
			role.ExternalID = &id
		}
	})
	return aws.NewCredentialsCache(role, renewEarly)
}

// sign returns a token, which is good for no longer than the credentials that have signed it.
func sign(ctx context.Context, region string, provider aws.CredentialsProvider) (string, time.Time, error) {
	found, err := provider.Retrieve(ctx)
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok { // The SDK's error quotes what the process has printed.
		err = errors.New("the profile's credential_process has failed, or has printed something other than credentials")
	}
	if err != nil {
		return "", time.Time{}, fmt.Errorf("cannot get AWS credentials for MSK IAM: %w", err)
	}
	token, expiresMillis, err := signer.GenerateAuthTokenFromCredentialsProvider(ctx, region, credentials.StaticCredentialsProvider{Value: found})
	if err != nil {
		return "", time.Time{}, fmt.Errorf("cannot sign a token for MSK IAM: %w", err)
	}
	expires := time.UnixMilli(expiresMillis)
	if found.CanExpire && found.Expires.Before(expires) {
		expires = found.Expires
	}
	return token, expires, nil
}
