package provision

var ReasonOfPhase = Phase.reason
