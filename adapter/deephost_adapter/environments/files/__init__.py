"""Deep Agents backends that run the file tools of `guest.files`, in the host or in a sandbox."""
