package conformance

// rule is a sentence of pkg/volume's comments, word for word, after the name of
// what it is written on. The tests keep the two in step.
type rule string

const (
	oneLadder   rule = `volume: Every volume climbs one ladder, and a plugin skips the rungs it lacks.`
	idempotent  rule = `volume: It is idempotent.`
	restores    rule = `volume: The manager repeats a call after a crash, and repeats Connect, MountDevice and SetUp to verify or restore their effect.`
	noEffect    rule = `volume: An error means "may have happened", unless it is marked with NoEffect.`
	afterError  rule = `volume: The manager then repeats the call or cancels it with its opposite.`
	undoes      rule = `volume: An undo works without the result of the call it undoes, succeeds when there is nothing to undo, and touches only what this node made.`
	noPanic     rule = `volume: It answers a request that it cannot serve with an error, never a panic.`
	returnsSoon rule = `volume: It returns soon after its context ends, and puts its own deadline on a backend that may not answer.`
	inParallel  rule = `volume: Calls for different volumes run in parallel.`
	discreet    rule = `volume: It leaves the request's maps and slices unchanged, and keeps secrets and mount options out of its errors and logs.`

	closes      rule = `Plugin: If it is an io.Closer, the manager closes it last; that leaves every mount in place.`
	nameStays   rule = `Plugin.Name: It is stored with each volume, so it passes CheckName and never changes.`
	initOffline rule = `Plugin.Init: It uses no network: a backend that is down must not stop the manager from opening.`
	infoAnswers rule = `Plugin.Info: It is called often, so it answers from memory where it can, and fails only if it cannot tell.`
	nodeIDStays rule = `Info.NodeID: It is the same after a restart.`
	healthAsks  rule = `HealthChecker.CheckHealth: CheckHealth asks the backend, and fails with the reason if it is unwell.`
	nodeLooks   rule = `NodeChecker.CheckNode: CheckNode looks at the kernel, tools and privileges, and changes nothing.`

	prepares       rule = `Preparer.Prepare: Prepare returns the spec to store, with defaults filled in, or refuses it with ErrInvalid or ErrUnsupported.`
	prepareLooks   rule = `Preparer.Prepare: It changes nothing.`
	provisions     rule = `Provisioner.Provision: Provision makes a volume of at least the size asked for, and returns once it is durable and ready.`
	startsBlank    rule = `Provisioner.Provision: Without a source it reads as zeros.`
	copies         rule = `Provisioner.Provision: With one it holds what the source held, and no later write to either reaches the other.`
	sameToken      rule = `Provisioner.Provision: A repeat with the same token returns the same volume, finishing it if need be.`
	otherToken     rule = `Provisioner.Provision: Another token never gets that volume, even under the same name.`
	refusalIsClean rule = `Provisioner.Provision: An error of class ErrInvalid, ErrUnsupported, ErrNotFound or ErrNoSpace from a plugin that cannot delete by token says that no volume has the token, unless it comes with a volume.`
	noWait         rule = `ProvisionRequest.NoWait: NoWait lets Provision return ErrInProgress in place of waiting for a long copy, once later writes to the source can no longer reach that copy.`
	deletes        rule = `Deleter.Delete: Delete destroys the volume; one that is already gone is a success.`
	deleteRefuses  rule = `Deleter.Delete: It refuses with ErrInUse or ErrConflict a volume that a node has connected, or a local one that is mounted.`
	deleteSpares   rule = `Deleter.Delete: ErrInUse, ErrConflict and ErrInvalid say that it is intact.`
	deletesByToken rule = `Deleter.Delete: Delete then removes whatever has Volume.Tags.Token, however incomplete.`
	cannotSearch   rule = `Deleter.Delete: A plugin that cannot search by token returns ErrUnsupported, and the manager replays Provision to learn the handle.`
	validates      rule = `Validator.Validate: Validate returns the volume with its canonical handle, or ErrNotFound.`
	validateLooks  rule = `Validator.Validate: It changes nothing, and works while the volume is in use anywhere.`
	lists          rule = `Lister.List: List returns one page, and the pages together have every volume.`
	listExpires    rule = `Lister.List: ErrConflict says that the page token has expired, and the manager starts again.`
	setsTags       rule = `Tagger.SetTags: SetTags durably replaces the volume's tags, and works while it is in use anywhere.`
	setTagsAims    rule = `Tagger.SetTags: It leaves alone a volume whose tags have another token, or none.`
	hasRoom        rule = `CapacityReporter.Capacity: Capacity returns the room for new volumes of the given spec.`
	tagsStay       rule = `Tags: A plugin stores them at the backend, if it can, and returns them unchanged from List and Validate.`
	identifies     rule = `Volume.Identity: Identity is equal for two handles, of any plugin, exactly when they lead to the same storage.`
	storedOpenly   rule = `Volume.Context: It is stored, so it holds no secret.`

	grantLasts      rule = `Attacher: The grant outlives a reboot.`
	attaches        rule = `Attacher.Attach: Attach returns once the backend has granted this node the volume.`
	attachRefuses   rule = `Attacher.Attach: A holder that the access mode cannot share with gets ErrConflict, with that holder named.`
	detaches        rule = `Attacher.Detach: Detach returns once this node has no grant, complete or not.`
	detachSpares    rule = `Attacher.Detach: It leaves the grants of other nodes alone.`
	connects        rule = `Connector.Connect: Connect returns the volume's device, making it if there is none.`
	connectFinds    rule = `Connector.Connect: It finds an existing one by identity and never by name, and refuses with ErrConflict a writer that the access mode does not allow, on this node or another.`
	connectFenced   rule = `Connector.Connect: It returns ErrFenced if another node has taken the volume since Previous, and does not take it back.`
	connectDead     rule = `Connector.Connect: If the device is dead and its mounts keep it from being replaced, it returns ErrInUse.`
	deviceReadOnly  rule = `ConnectRequest.ReadOnly: ReadOnly asks for a device that the kernel will not write to.`
	takesOver       rule = `ConnectRequest.TakeOver: TakeOver takes the volume from its present holder, fencing it first.`
	disconnects     rule = `Connector.Disconnect: Disconnect removes the device and gives up any lock, also one left from before a reboot.`
	disconnectWaits rule = `Connector.Disconnect: While anything holds the device open it returns ErrInUse and leaves the device as it was.`
	checksDevice    rule = `Device: Paths and numbers are reused, so whoever opens Path checks Number and Sequence on the open descriptor.`
	tenureEnds      rule = `Device.Tenure: Tenure stays the same, across reconnects and reboots, only while no other node can have written to the volume.`
	fences          rule = `Fencer.Fence: Fence returns once the given holder can write no more and its grant and lock are gone.`
	fenceAims       rule = `Fencer.Fence: It acts on that holder alone, never on whoever has the volume now.`
	fenceRepeats    rule = `Fencer.Fence: A holder that is already gone is a success.`

	probes        rule = `Formatter.Probe: Probe reads the device and writes nothing.`
	probeFails    rule = `Formatter.Probe: A read that fails is an error, never "blank".`
	blankIsZeros  rule = `Contents.Blank: Blank says that the device is writable and reads as zeros at its start, at its end and where backup superblocks lie.`
	formats       rule = `Formatter.Format: Format makes the volume's filesystem, over whatever is there, and returns once it is durable.`
	formatFails   rule = `Formatter.Format: If it fails, it leaves the device blank where it can.`
	formatEnds    rule = `Formatter.Format: Nothing that it started outlives the calling process.`
	wipes         rule = `Wiper.Wipe: Wipe returns once the whole unmounted device durably reads as zeros.`
	listsExtents  rule = `ExtentLister.Extents: Extents returns, in order, ranges outside which the unmounted device reads as zeros.`
	repairs       rule = `Repairer.Repair: Repair checks the unmounted filesystem and fixes what it safely can.`
	repairFails   rule = `Repairer.Repair: If damage remains it returns ErrNeedsRepair.`
	repairForeign rule = `Repairer.Repair: A device that it does not understand gets ErrUnsupported, and stays as it is.`

	mounts        rule = `DeviceMounter.MountDevice: MountDevice makes the global path, whose parent exists, and mounts the volume there; or verifies that what is mounted there is this volume, and alive.`
	mountDamaged  rule = `DeviceMounter.MountDevice: A damaged filesystem gets ErrNeedsRepair.`
	mountForeign  rule = `DeviceMounter.MountDevice: Other contents, and a filesystem that is too new for this node, get ErrUnsupported.`
	mountReadOnly rule = `MountDeviceRequest.ReadOnly: ReadOnly asks for a global mount that refuses writes.`
	mountOptions  rule = `Spec.MountOptions: MountOptions are applied or refused, and never dropped in silence.`
	unmounts      rule = `DeviceMounter.UnmountDevice: UnmountDevice unmounts and removes the global path.`
	unmountWaits  rule = `DeviceMounter.UnmountDevice: It returns ErrInUse while the kernel has any reference left, in any mount namespace, and MountDevice must work after that.`
	neverLazily   rule = `DeviceMounter.UnmountDevice: It never unmounts lazily.`
	keepsData     rule = `DeviceMounter.UnmountDevice: Unless the plugin is Info.Ephemeral, the next mount finds all that was written.`
	setsUp        rule = `Mounter.SetUp: SetUp mounts the volume at the claim's path, or verifies that it is mounted there.`
	noEmptyTwin   rule = `Mounter.SetUp: It returns ErrNotFound if the global path is not this volume's mount, and the manager then mounts it again.`
	hidesNothing  rule = `Mounter.SetUp: It refuses a path that holds files or another mount with ErrConflict.`
	needsFile     rule = `Mounter.SetUp: If the sub-path is a file and the path a directory, it returns ErrNeedsFile, and the manager calls it again with an empty file there.`
	dataExpected  rule = `SetUpRequest.SubPathExpected: If that is missing and the volume holds other data, SetUp does not make it, and returns ErrConflict with the names of what is there.`
	claimReadOnly rule = `MountSpec.ReadOnly: ReadOnly refuses writes through this claim, and leaves the others as they are.`
	claimFlags    rule = `MountSpec.NoExec: NoExec, NoSuid and NoDev add the mount flags of those names to the volume's own.`
	subPaths      rule = `MountSpec.SubPath: SubPath is a clean, relative path of a directory inside the volume, which is made if missing and mounted in place of the volume's root.`
	staysInside   rule = `MountSpec.SubPath: No symbolic link leads it out of the volume.`
	owns          rule = `MountSpec.Owner: Owner and Mode are set on the mounted directory, or on the device node.`
	groupOwns     rule = `MountSpec.FSGroup: FSGroup is a group that gets to read and write all of the volume.`
	rawBlock      rule = `Spec.Block: Block makes it a raw block volume, which is never formatted.`
	tearsDown     rule = `Unmounter.TearDown: TearDown unmounts the volume from the claim's path, also if the mount is dead, and never lazily: a busy mount gets ErrInUse.`
	tearDownAims  rule = `Unmounter.TearDown: It leaves alone a mount that is not this volume's.`

	expands        rule = `Expander.Expand: Expand returns once the backend volume has at least the size asked for.`
	neverShrinks   rule = `Expander.Expand: It never shrinks one.`
	expandRefuses  rule = `Expander.Expand: ErrInvalid, ErrUnsupported and ErrNoSpace say that the size is unchanged.`
	expandComplete rule = `ExpandResult.Complete: Complete says that no call of NodeExpander.ExpandNode is needed.`
	expandsNode    rule = `NodeExpander.ExpandNode: ExpandNode returns once the device and its filesystem have Volume.Size.`
	expandsOffline rule = `NodeExpander.ExpandNode: If that gets ErrInUse, because the filesystem cannot grow while mounted, it is called again once the volume has no claims, with the device connected and Global zero.`

	snapshots       rule = `Snapshotter.CreateSnapshot: CreateSnapshot returns as soon as the snapshot's contents are fixed, for the filesystem is frozen meanwhile.`
	sameSnapshot    rule = `Snapshotter.CreateSnapshot: A repeat with the same token returns the same snapshot, and the manager repeats the call until it is Ready.`
	snapshotErrors  rule = `Snapshotter.CreateSnapshot: Errors are as for Provisioner.Provision.`
	deletesSnapshot rule = `Snapshotter.DeleteSnapshot: DeleteSnapshot follows the contract of Deleter.Delete, also where the handle is empty.`
	freezes         rule = `Freezer.Freeze: Freeze flushes the volume and blocks writes to it.`
	freezeFlushes   rule = `Freezer.Freeze: Where there is nothing that can be frozen, it flushes and succeeds.`
	thaws           rule = `Freezer.Thaw: Thaw lets writes go on.`
	thawRepeats     rule = `Freezer.Thaw: It succeeds if the volume is not frozen.`
	flushes         rule = `Flusher.Flush: Flush returns once all completed writes have reached the backend.`

	reportsUsage rule = `StatsReporter.Stats: Stats returns usage and health.`
	reportsIll   rule = `StatsReporter.Stats: An unwell volume is a result, not an error.`
	findsHolders rule = `HolderFinder: HolderFinder names what keeps a volume from being released.`
)
