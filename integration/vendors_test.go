package integration_test

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stripe/stripe-go/v85"

	"github.com/bulkhead/bulkhead/bulkheadtest"
)

// The SDKs keep their default retries. Each is given an endpoint and a made-up
// key, so that none looks for either.
const key = "made-up"

func init() { stripe.DefaultLeveledLogger = &stripe.LeveledLogger{Level: stripe.LevelNull} }

func newStripe(client *http.Client, url string) *stripe.Client {
	backends := stripe.NewBackendsWithConfig(&stripe.BackendConfig{HTTPClient: client, URL: &url})
	payments := stripe.NewClient(key, stripe.WithBackends(backends))
	return payments
}

func newSQS(client *http.Client, url string) *sqs.Client {
	const region = "us-east-1"
	credentials := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
		return aws.Credentials{AccessKeyID: key, SecretAccessKey: key}, nil
	})
	queue := sqs.New(sqs.Options{HTTPClient: client, BaseEndpoint: &url, Region: region, Credentials: credentials})
	return queue
}

func newAnthropic(client *http.Client, url string) anthropic.Client {
	claude := anthropic.NewClient(option.WithoutEnvironmentDefaults(),
		option.WithHTTPClient(client), option.WithBaseURL(url), option.WithAPIKey(key))
	return claude
}

var (
	payment = &stripe.PaymentIntentCreateParams{Amount: stripe.Int64(500), Currency: stripe.String("eur")}
	prompt  = anthropic.MessageNewParams{
		Model: "made-up", MaxTokens: 100,
		Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Hello"))},
	}
)

// sdkCall makes one call that has an effect, and returns the ID in its answer.
type sdkCall = func(context.Context) (id string, err error)

// vendors sets up each SDK.
var vendors = map[string]func(client *http.Client, url string) sdkCall{
	"Stripe": func(client *http.Client, url string) sdkCall {
		payments := newStripe(client, url)
		return func(ctx context.Context) (string, error) {
			params := *payment // the SDK writes to it
			intent, err := payments.V1PaymentIntents.Create(ctx, &params)
			return intent.ID, err
		}
	},
	"AWS": func(client *http.Client, url string) sdkCall {
		queue := newSQS(client, url)
		return func(ctx context.Context) (string, error) {
			sent, err := queue.SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: &url, MessageBody: aws.String(payload)})
			if err != nil {
				return "", err
			}
			return *sent.MessageId, nil
		}
	},
	"Anthropic": func(client *http.Client, url string) sdkCall {
		claude := newAnthropic(client, url)
		return func(ctx context.Context) (string, error) {
			message, err := claude.Messages.New(ctx, prompt)
			if err != nil {
				return "", err
			}
			return message.ID, nil
		}
	},
}

const createdID = "created-1"

// answerAsAVendor makes server give an answer that all three SDKs accept.
func answerAsAVendor(server *bulkheadtest.Server) {
	server.Handle(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"id": %[1]q, "MessageId": %[1]q}`, createdID)
	})
}
