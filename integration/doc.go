// Package integration runs the recipes of docs/recipes.md against the real
// libraries and servers that they are for. It has only tests.
package integration
