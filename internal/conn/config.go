package conn

import (
	"fmt"
	"strconv"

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
	return setting(client.Config().Version, broker, sarama.TopicResource, topic, name)
}

// BrokerSetting asks any broker for one of its settings. That needs the DescribeConfigs ACL on the cluster.
func BrokerSetting(client sarama.Client, name string) (string, error) {
	broker := client.LeastLoadedBroker()
	if broker == nil {
		return "", sarama.ErrBrokerNotAvailable
	}
	return SettingOfBroker(client.Config().Version, broker, broker.ID(), name)
}

// SettingOfBroker is BrokerSetting for a given connection, to the broker with the id.
func SettingOfBroker(version sarama.KafkaVersion, broker *sarama.Broker, id int32, name string) (string, error) {
	return setting(version, broker, sarama.BrokerResource, strconv.Itoa(int(id)), name)
}

func setting(version sarama.KafkaVersion, broker *sarama.Broker, kind sarama.ConfigResourceType, owner, name string) (string, error) {
	request := &sarama.DescribeConfigsRequest{
		Resources: []*sarama.ConfigResource{{Type: kind, Name: owner, ConfigNames: []string{name}}},
	}
	if version.IsAtLeast(sarama.V1_1_0_0) {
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
