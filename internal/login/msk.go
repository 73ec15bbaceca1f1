package login

// MSK holds the settings of a login to Amazon MSK with IAM.
type MSK struct {
	Brokers []string
	Region  string                   // is empty unless the user has set it
	Option  func(name string) string // returns an option of the JAAS login module, such as awsRoleArn
}

// NewMSKIssuer is nil unless the program imports the package mskiam, which sets it in its init.
// Other programs therefore do not compile the AWS SDK.
var NewMSKIssuer func(MSK) (Issue, error)
