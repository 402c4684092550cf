"""Rules of the ops that hold other code: branches, loops, calls and composites."""
