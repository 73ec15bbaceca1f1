package conn

import "github.com/IBM/sarama"

// LearnBrokers makes a new client learn of the cluster's brokers, by asking about a topic that need not exist.
// Until then sarama knows only the addresses that it was given, and its admin does not start.
func LearnBrokers(client sarama.Client, topic string) error {
	if len(client.Brokers()) > 0 {
		return nil
	}
	err := client.RefreshMetadata(topic)
	if len(client.Brokers()) == 0 {
		return err
	}
	return nil
}

// BorrowAdmin returns an admin that must not be closed, since sarama would close the client with it. topic is for LearnBrokers.
func BorrowAdmin(client sarama.Client, topic string) (sarama.ClusterAdmin, error) {
	if err := LearnBrokers(client, topic); err != nil {
		return nil, err
	}
	return sarama.NewClusterAdminFromClient(client)
}

// AwaitOpening returns once none of the client's connections is being made. sarama
// connects in the background, and a new admin does not wait for its controller.
func AwaitOpening(client sarama.Client) {
	for _, broker := range client.Brokers() {
		_, _ = broker.Connected() // This waits for the lock that opening holds. A failure shows in the first request.
	}
}

// FreshMetadata asks any broker about topics, and creates none. sarama's cache hides the topics' ids, and outlives a topic.
func FreshMetadata(client sarama.Client, topics ...string) ([]*sarama.TopicMetadata, error) {
	broker := client.LeastLoadedBroker()
	if broker == nil {
		return nil, sarama.ErrBrokerNotAvailable
	}
	response, err := broker.GetMetadata(sarama.NewMetadataRequest(client.Config().Version, topics))
	if err != nil {
		Hangup(broker)
		return nil, err
	}
	return response.Topics, nil
}

// WakeThrottled ends the requests that sleep off a quota's throttle. sarama ends that sleep only when their Broker is closed.
func WakeThrottled(client sarama.Client) {
	for _, broker := range client.Brokers() {
		_ = broker.Close()
	}
}
