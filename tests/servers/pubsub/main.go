// Command pstest serves Google's in-memory Pub/Sub on the address that it is given.
package main

import (
	"fmt"
	"os"
	"time"

	"cloud.google.com/go/pubsub/v2/pstest"
)

func main() {
	// The tests use a short deadline, as the emulator allows.
	pstest.SetMinAckDeadline(time.Second)
	server := pstest.NewServerWithAddress(os.Args[1])
	fmt.Println("Server started on", server.Addr)
	select {}
}
