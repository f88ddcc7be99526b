package cloudinit

import (
	"iter"

	"go.yaml.in/yaml/v3"
)

// These read a parsed document through its aliases. They take nil for an absent value.

func resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if n == nil || n.Kind != yaml.MappingNode {
			return
		}
		for i := 0; i+1 < len(n.Content); i += 2 {
			if !yield(resolve(n.Content[i]), resolve(n.Content[i+1])) {
				return
			}
		}
	}
}

// lookup returns the last value of a key, as cloud-init does.
func lookup(n *yaml.Node, name string) (found *yaml.Node) {
	for key, value := range pairs(n) {
		if key.Value == name {
			found = value
		}
	}
	return found
}

func items(n *yaml.Node) (list []*yaml.Node) {
	if n != nil && n.Kind == yaml.SequenceNode {
		for _, item := range n.Content {
			list = append(list, resolve(item))
		}
	}
	return list
}

// typeOf returns what cloud-init makes of a scalar, and "" for anything else.
func typeOf(n *yaml.Node) scalarType {
	switch {
	case n == nil || n.Kind != yaml.ScalarNode:
		return ""
	case n.Style != 0:
		return typeText
	}
	return plainType(n.Value)
}
