// Package simulation tests the promises and the policies over seeded random
// worlds, in virtual time. It holds nothing but tests.
package simulation
