"""The checks that turn a faulty system or neighbor list into `Problem`s."""
