"""The functions behind the commands: each computes, stores and draws. None prints."""
