/*
 * shared_list.h
 *	  An intrusive doubly linked list in the shared heap.
 *
 * ilist.h cannot be used, because the heap lies at a different address in each process.  Links
 * point to the start of an element.  The caller does the locking.
 */
#ifndef PUSHIDX_SHMEM_SHARED_LIST_H
#define PUSHIDX_SHMEM_SHARED_LIST_H

#include "shmem/heap.h"

/* Embedded in each element.  A pointer is invalid at the end of the list. */
typedef struct SharedLink
{
	dsa_pointer prev;
	dsa_pointer next;
} SharedLink;

/* The head of a list, which must be set up with shared_list_init(). */
typedef struct SharedList
{
	dsa_pointer head;
	dsa_pointer tail;
	uint32 count;
	uint32 link_offset; /* where an element keeps its SharedLink */
} SharedList;

static inline void
shared_list_init(SharedList *list, Size link_offset)
{
	*list = (SharedList){.link_offset = link_offset};
}

static inline SharedLink *
shared_list_link(const SharedList *list, dsa_pointer element)
{
	return (SharedLink *) ((char *) shmem_address(element) + list->link_offset);
}

/* The element after this one.  Invalid at the end of the list, or if the argument is invalid. */
static inline dsa_pointer
shared_list_next(const SharedList *list, dsa_pointer element)
{
	return DsaPointerIsValid(element) ? shared_list_link(list, element)->next : InvalidDsaPointer;
}

/* Make two elements neighbours.  An invalid one stands for the list's end. */
static inline void
shared_list_join(SharedList *list, dsa_pointer prev, dsa_pointer next)
{
	*(DsaPointerIsValid(prev) ? &shared_list_link(list, prev)->next : &list->head) = next;
	*(DsaPointerIsValid(next) ? &shared_list_link(list, next)->prev : &list->tail) = prev;
}

static inline void
shared_list_push_head(SharedList *list, dsa_pointer element)
{
	shared_list_join(list, element, list->head);
	shared_list_join(list, InvalidDsaPointer, element);
	list->count++;
}

static inline void
shared_list_push_tail(SharedList *list, dsa_pointer element)
{
	shared_list_join(list, list->tail, element);
	shared_list_join(list, element, InvalidDsaPointer);
	list->count++;
}

static inline void
shared_list_delete(SharedList *list, dsa_pointer element)
{
	SharedLink *link = shared_list_link(list, element);

	shared_list_join(list, link->prev, link->next);
	list->count--;
}

/* Loop over a list, declaring the dsa_pointer "element".  The body may delete that element. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define shared_list_foreach(element, list)                                                         \
	for (dsa_pointer element = (list)->head, element##_next = shared_list_next(list, element);     \
		 DsaPointerIsValid(element);                                                               \
		 element = element##_next, element##_next = shared_list_next(list, element))
/* NOLINTEND(bugprone-macro-parentheses) */

#endif /* PUSHIDX_SHMEM_SHARED_LIST_H */
