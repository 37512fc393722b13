// Package driver speaks the scenarios' line protocol.
package driver

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Request has the fields of every operation.
type Request struct {
	Op, ID, Topic, Body, Tag, Group, Lite, Transaction, Handle, Filter      string
	Ticket, Namespace                                                       string
	Topics, Keys, Batch                                                     []string
	Properties                                                              map[string]string
	DeliverAt                                                               int64 `json:"deliver_at"`
	Async, Oneway, Ask, SQL, Orderly, Broadcast, TLS, VIP, Reasons, Failing bool
	Queue, Limit                                                            *int
	Max, Lease, Wait, Level                                                 int
}

var (
	lock       sync.Mutex
	deliveries = map[string]int{}
	inOutage   atomic.Bool
)

// Address is the broker's.
func Address() string { return os.Args[1] }

// Seconds is a duration as requests give it.
func Seconds(count int) time.Duration { return time.Duration(count) * time.Second }

// Start starts a client, unless making it has failed.
func Start[T interface{ Start() error }](client T, err error) (T, error) {
	if err == nil {
		err = client.Start()
	}
	return client, err
}

func emit(kind string, value any) {
	line, _ := json.Marshal(map[string]any{kind: value})
	fmt.Printf("@%s\n", line)
}

// Deliver reports a delivery, and says whether the listener is to fail it.
func Deliver(id string, properties map[string]string, described map[string]any) bool {
	failures, _ := strconv.Atoi(properties["failures"])
	work, _ := strconv.Atoi(properties["work"])
	lock.Lock()
	deliveries[id]++
	fails := deliveries[id] <= failures || inOutage.Load()
	described["fails"], described["micros"] = fails, time.Now().UnixMicro()
	emit("delivery", described)
	lock.Unlock()
	time.Sleep(time.Duration(work) * time.Millisecond)
	return fails
}

func answerLater(request Request, handle func(Request) (any, error)) {
	answer := map[string]any{"ticket": request.Ticket}
	if result, err := handle(request); err != nil {
		answer["error"] = err.Error()
	} else {
		answer["ok"] = result
	}
	emit("later", answer)
}

// Serve answers requests until standard input ends.
func Serve(handle func(Request) (any, error)) {
	for input := json.NewDecoder(os.Stdin); ; {
		var request Request
		if input.Decode(&request) != nil {
			return
		}
		if request.Op == "outage" {
			inOutage.Store(request.Failing)
			emit("ok", nil)
		} else if request.Ticket != "" {
			go answerLater(request, handle)
		} else if result, err := handle(request); err != nil {
			emit("error", err.Error())
		} else {
			emit("ok", result)
		}
	}
}
