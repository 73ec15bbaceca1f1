// Package letters is a section of the console.
package letters

import (
	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/tasks"
)

// Section is the pages.
type Section struct{}

// New returns the section.
func New(*tasks.Group, *actions.Desk, []*dlq.Queue, dlq.Codec) *Section { return &Section{} }

// Register adds the pages.
func (s *Section) Register(*web.Site) {}

// Glance returns the section's part of the overview.
func (s *Section) Glance(*web.Request) (web.Glance, error) { return web.Glance{}, nil }
