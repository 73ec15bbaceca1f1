package schemaregistry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
)

// These bound the fetching of one schema with all that it refers to.
const (
	fetchTimeout   = time.Minute
	maxReferences  = 1000
	maxSourceBytes = 2 * maxAnswerBytes
)

// source is the text of a schema and of all the schemas that it refers to.
type source struct {
	kind       sr.SchemaType
	text       string
	references []reference // Each comes after those that it refers to.
	bytes      int
}

// reference is a schema under the name by which another refers to it.
type reference struct{ name, text string }

func (s source) compile() (schema, error) {
	switch s.kind {
	case sr.TypeProtobuf:
		return compileProtobuf(s)
	case sr.TypeJSON:
		return newJSONSchema(s), nil
	default:
		return compileAvro(s)
	}
}

// registry fetches schemas from the first of its servers that is available. It is not safe for concurrent use.
type registry struct {
	servers []*server
}

func (r *registry) fetch(ctx context.Context, id schemaID) (source, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, fetchTimeout, fmt.Errorf("the registry took over %s to send it and its references", fetchTimeout))
	defer cancel()
	root, err := r.ask(ctx, func(ctx context.Context, client *sr.Client) (sr.Schema, error) {
		if id.guid == "" {
			return client.SchemaByID(ctx, id.number)
		}
		found, err := client.SchemaByGUID(ctx, id.guid)
		return found.Schema, err
	})
	if err != nil {
		return source{}, err
	}
	s := source{kind: root.Type, text: root.Schema, bytes: len(root.Schema)}
	err = r.addReferences(ctx, &s, root.References, map[sr.SchemaReference]bool{})
	return s, err
}

func (r *registry) addReferences(ctx context.Context, s *source, references []sr.SchemaReference, seen map[sr.SchemaReference]bool) error {
	for _, ref := range references {
		if seen[ref] {
			continue
		}
		seen[ref] = true
		answer, err := r.ask(ctx, func(ctx context.Context, client *sr.Client) (sr.Schema, error) {
			// A dead letter may outlive the subjects that its schema refers to.
			found, err := client.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), ref.Subject, ref.Version)
			return found.Schema, err
		})
		if err != nil {
			return fmt.Errorf("its reference to version %d of %q: %w", ref.Version, ref.Subject, err)
		}
		s.bytes += len(answer.Schema)
		if len(seen) > maxReferences || s.bytes > maxSourceBytes {
			return fmt.Errorf("it refers to more than %d schemas or %d MiB", maxReferences, maxSourceBytes>>20)
		}
		if err := r.addReferences(ctx, s, answer.References, seen); err != nil {
			return err
		}
		s.references = append(s.references, reference{ref.Name, answer.Schema})
	}
	return nil
}

func (r *registry) ask(ctx context.Context, req request) (sr.Schema, error) {
	var outages error
	for _, s := range r.servers {
		answer, err := s.ask(ctx, req)
		switch {
		case !errors.Is(err, errUnavailable):
			return answer, err
		case outages == nil:
			outages = err
		default:
			outages = fmt.Errorf("%w; %w", outages, err)
		}
	}
	return sr.Schema{}, outages
}
