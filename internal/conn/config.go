package conn

import (
	"fmt"

	"github.com/IBM/sarama"
)

// TopicSetting asks for one of a topic's settings. That needs the
// DescribeConfigs ACL, which producers and consumers may lack.
func TopicSetting(client sarama.Client, topic, name string) (string, error) {
	// sarama's admin would pick any broker, also one that is down or has not yet heard of the topic.
	broker, err := client.Leader(topic, 0)
	if err != nil {
		if broker = client.LeastLoadedBroker(); broker == nil {
			return "", err
		}
	}
	request := &sarama.DescribeConfigsRequest{
		Resources: []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{name}}},
	}
	if client.Config().Version.IsAtLeast(sarama.V1_1_0_0) {
		request.Version = 1
	}
	response, err := broker.DescribeConfigs(request)
	if err != nil {
		return "", err
	}
	for _, resource := range response.Resources {
		if code := sarama.KError(resource.ErrorCode); code != sarama.ErrNoError {
			return "", code
		}
		for _, entry := range resource.Configs {
			if entry.Name == name {
				return entry.Value, nil
			}
		}
	}
	return "", fmt.Errorf("the broker has no setting %s", name)
}
