"""Where bytes come from: mapped local files, remote files, and the local cache."""
