// Package volume is the vocabulary that the manager and its plugins share:
// types, interfaces and error classes. It does no I/O.
//
// Every volume climbs one ladder, and a plugin skips the rungs it lacks:
//
//	Provision -> Attach -> Connect -> (Format) MountDevice -> SetUp, per claim
//	Delete    <- Detach <- Disconnect <-     UnmountDevice <- TearDown
//
// These rules hold for every plugin method:
//
//   - It is idempotent. The manager repeats a call after a crash, and repeats
//     Connect, MountDevice and SetUp to verify or restore their effect.
//   - An error means "may have happened", unless it is marked with [NoEffect].
//     The manager then repeats the call or cancels it with its opposite.
//   - An undo works without the result of the call it undoes, succeeds when
//     there is nothing to undo, and touches only what this node made.
//   - It answers a request that it cannot serve with an error, never a panic.
//   - It returns soon after its context ends, and puts its own deadline on a
//     backend that may not answer.
//   - Calls for different volumes run in parallel. Calls that change one
//     volume never overlap; Validate, Stats and Holders may come at any time,
//     and a claim may be set up while its mounted volume is being copied.
//   - It leaves the request's maps and slices unchanged, and keeps secrets and
//     mount options out of its errors and logs.
package volume
