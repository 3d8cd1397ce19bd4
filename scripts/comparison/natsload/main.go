// Natsload loads NATS as postino-bench loads an AMQP broker, with the same options and result.
//
// Queues and durable subscriptions are consumers of one JetStream stream, which keeps its messages
// after they are acknowledged, since deleting each would cost another sync. Plain topics, requests
// and replies use core NATS. It counts what comes back, and checks nothing else.
package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var (
	url           = flag.String("url", nats.DefaultURL, "the server")
	caFile        = flag.String("ca-file", "", "the authorities to trust")
	stream        = flag.String("stream", "bench", "the stream, and the start of its subjects")
	topic         = flag.Bool("topic", false, "give every consumer every message")
	durable       = flag.Bool("durable-subscribers", false, "store a topic's messages")
	nonPersistent = flag.Bool("non-persistent", false, "keep the stream in memory")
	requestReply  = flag.Bool("request-reply", false, "wait for a reply to each message")
	destinations  = flag.Int("destinations", 1, "subjects, each with its own consumer")
	producers     = flag.Int("producers", 1, "0 only consumes")
	consumers     = flag.Int("consumers", 1, "0 only produces")
	connections   = flag.Int("connections", 1<<20, "the most connections for the consumers")
	messages      = flag.Int64("messages", 0, "messages in all")
	duration      = flag.Duration("duration", 0, "send for this long instead")
	rate          = flag.Float64("rate", 0, "messages a second for each producer")
	size          = flag.Int("size", 256, "bytes in each body")
	window        = flag.Int("window", 5000, "unanswered messages of each producer")
	credit        = flag.Int("credit", 5000, "messages that a consumer asks for at once")
	ack           = flag.String("ack", "range", "range, or each")
	transaction   = flag.Int64("transaction", 0, "send atomic batches of this many")
	timeout       = flag.Duration("timeout", 10*time.Second, "how long to wait for the server")
	_             = flag.Int("threads", 1, "Go uses every CPU anyway")
	_             = flag.Bool("json", true, "the result is always JSON")
)

var (
	start          time.Time
	started        = make(chan struct{})
	sent, received atomic.Int64
	lastActive     atomic.Int64
	latencies      []time.Duration
	latenciesLock  sync.Mutex
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	var pulls []func()
	if !isCore() {
		pulls = declare()
	} else {
		subscribe()
	}
	var senders sync.WaitGroup
	for range *producers {
		send := sender(connect())
		senders.Go(func() { produce(send) })
	}
	fmt.Fprintln(os.Stderr, "0 s started")
	start = time.Now()
	close(started)
	for _, pull := range pulls {
		pull()
	}
	senders.Wait()
	owed := sent.Load() * int64(*consumers)
	if *producers == 0 {
		owed = *messages
	}
	for received.Load() < owed {
		if time.Since(start)-time.Duration(lastActive.Load()) > *timeout {
			log.Fatalf("natsload: %d of %d deliveries came", received.Load(), owed)
		}
		time.Sleep(time.Millisecond)
	}
	result := report()
	if !isCore() && *consumers > 0 {
		check(must(jetstream.New(connect())).DeleteStream(context.Background(), *stream))
	}
	check(json.NewEncoder(os.Stdout).Encode(result))
}

func isCore() bool { return *requestReply || *topic && !*durable }

func subject(n int64) string {
	return *stream + "." + strconv.FormatInt(n%int64(*destinations), 10)
}

func connect() *nats.Conn {
	options := []nats.Option{nats.Timeout(*timeout), nats.NoReconnect()}
	if *caFile != "" {
		options = append(options, nats.RootCAs(*caFile))
	}
	return must(nats.Connect(*url, options...))
}

// declare makes the stream and its consumers, and returns what sets each consuming.
func declare() (pulls []func()) {
	background := context.Background()
	config := jetstream.StreamConfig{
		Name: *stream, Subjects: []string{*stream + ".*"}, AllowAtomicPublish: *transaction > 0,
	}
	if *nonPersistent {
		config.Storage = jetstream.MemoryStorage
	}
	must(must(jetstream.New(connect())).CreateOrUpdateStream(background, config))
	for number := range *consumers {
		js := must(jetstream.New(connect()))
		for n := range int64(*destinations) {
			config := jetstream.ConsumerConfig{
				Durable: fmt.Sprintf("c%d-%d", number, n), MaxAckPending: -1,
				AckPolicy: jetstream.AckAllPolicy, MemoryStorage: *nonPersistent,
			}
			if *ack == "each" {
				config.AckPolicy = jetstream.AckExplicitPolicy
			}
			if *destinations > 1 {
				config.FilterSubject = subject(n)
			}
			consumer := must(js.CreateConsumer(background, *stream, config))
			pulls = append(pulls, func() {
				must(consumer.Consume(acknowledger(), jetstream.PullMaxMessages(*credit)))
			})
		}
	}
	return pulls
}

// acknowledger handles the messages of one consumer. A range is a tenth of its credit.
func acknowledger() jetstream.MessageHandler {
	count := 0
	return func(message jetstream.Msg) {
		if count++; *ack == "each" || count%(*credit/10+1) == 0 {
			check(message.Ack())
		}
		arrive(message.Data())
	}
}

func subscribe() {
	var pool []*nats.Conn
	for number := range *consumers {
		if number < *connections {
			pool = append(pool, connect())
		}
		connection := pool[number%*connections]
		subscription := must(connection.Subscribe(subject(0), func(message *nats.Msg) {
			if *requestReply {
				check(message.Respond(message.Data))
			} else {
				arrive(message.Data)
			}
		}))
		check(subscription.SetPendingLimits(-1, -1))
		check(connection.Flush())
	}
}

func arrive(body []byte) {
	<-started
	now := time.Since(start)
	if *rate > 0 {
		latenciesLock.Lock()
		latencies = append(latencies, now-time.Duration(binary.BigEndian.Uint64(body)))
		latenciesLock.Unlock()
	}
	lastActive.Store(int64(now))
	received.Add(1)
}

// A send publishes message n, or for a nil body waits until all before it are confirmed.
type send func(n int64, body []byte)

func sender(connection *nats.Conn) send {
	js := must(jetstream.New(connection, jetstream.WithPublishAsyncMaxPending(*window+1)))
	var unconfirmed []jetstream.PubAckFuture
	return func(n int64, body []byte) {
		keep := *window - 1
		switch {
		case body == nil:
			keep = 0
		case *requestReply:
			arrive(must(connection.Request(subject(n), body, *timeout)).Data)
		case isCore():
			check(connection.Publish(subject(n), body))
		case *transaction > 0:
			message := &nats.Msg{Subject: subject(n), Data: body, Header: nats.Header{}}
			message.Header.Set("Nats-Batch-Id", fmt.Sprint(n / *transaction))
			message.Header.Set("Nats-Batch-Sequence", fmt.Sprint(n%*transaction+1))
			if (n+1)%*transaction > 0 {
				check(connection.PublishMsg(message))
			} else {
				message.Header.Set("Nats-Batch-Commit", "1")
				must(js.PublishMsg(context.Background(), message))
			}
		default:
			unconfirmed = append(unconfirmed, must(js.PublishAsync(subject(n), body)))
		}
		for ; len(unconfirmed) > keep; unconfirmed = unconfirmed[1:] {
			select {
			case <-unconfirmed[0].Ok():
			case err := <-unconfirmed[0].Err():
				check(err)
			}
		}
	}
}

func produce(send send) {
	body := make([]byte, *size)
	must(rand.Read(body))
	<-started
	n := int64(0)
	for ; n%max(*transaction, 1) > 0 || n < *messages || time.Since(start) < *duration; n++ {
		if *rate > 0 {
			due := time.Duration(float64(n) / *rate * 1e9)
			time.Sleep(due - time.Since(start))
			binary.BigEndian.PutUint64(body, uint64(due))
		}
		send(n, body)
	}
	send(n, nil)
	lastActive.Store(int64(time.Since(start)))
	sent.Add(n)
}

func report() map[string]any {
	latenciesLock.Lock()
	defer latenciesLock.Unlock()
	slices.Sort(latencies)
	percentiles := map[string]float64{}
	for name, share := range map[string]float64{"p50": 0.5, "p99": 0.99, "p99.9": 0.999} {
		if len(latencies) > 0 {
			percentiles[name] = float64(latencies[int(share*float64(len(latencies)))]) / 1e3
		}
	}
	return map[string]any{
		"sent": sent.Load(), "received": received.Load(),
		"seconds": time.Duration(lastActive.Load()).Seconds(), "latency_us": percentiles,
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal("natsload: ", err)
	}
}
