// Package arena measures how many calls bulkhead and its peers serve when a
// dependency is in trouble. Run it with "make arena".
//
// Callers arrive at random, whatever became of earlier ones, and reach a
// simulated server through each contestant in virtual time. A seed decides the
// server and every call, and all contestants meet the same ones.
//
// A score is the calls answered in time, as a share of what the best fixed limit
// serves. That limit is chosen with hindsight, but it never moves and its callers
// never wait, so a contestant can pass 100%.
package arena
